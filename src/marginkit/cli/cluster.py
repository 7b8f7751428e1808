"""The Dask cluster on which `compare` and `knowledge` can run."""

from collections.abc import Iterator
from contextlib import contextmanager

import joblib
lazy from distributed import Client

_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Send joblib's tasks to the Dask scheduler at `address`, if one is given."""
    if not address:
        yield
        return
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
    except ImportError:
        raise ValueError('--scheduler needs Dask: pip install "marginkit[dask]"') from None
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "and give its address as tcp://HOST:PORT."
        ) from error
    with client:
        if not client.nthreads():
            raise ValueError(
                f"The scheduler at {address} has no workers. Start some: dask worker {address}"
            )
        with joblib.parallel_config(backend="dask"):
            yield
