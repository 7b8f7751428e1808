"""Progress reporting for long operations. It is silent unless the caller installs a tracker."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

#: Takes items, a description and a total, and yields the same items.
type Tracker = Callable[[Iterable[Any], str, int], Iterable[Any]]

_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


@contextmanager
def use_progress_tracker(tracker: Tracker) -> Iterator[None]:
    """Send the progress of this thread's jobs to `tracker`."""
    with _tracker.set(tracker):
        yield


def track_progress[Item](items: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    """Yield the items, reporting each to the current tracker, if there is one."""
    tracker = _tracker.get()
    return tracker(items, description, total) if tracker and description else items
