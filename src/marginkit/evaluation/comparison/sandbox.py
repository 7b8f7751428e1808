"""Run a job in a killable child process, so that a hang or a crash fails only that job.

It uses `subprocess`: Dask's workers are daemons, which `multiprocessing` forbids to have
children. Starting one costs an import of scikit-learn, so each process is reused.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, cast

import cloudpickle

_THREAD_LIMITS = "LOKY_MAX_CPU_COUNT", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"


class JobLostError(RuntimeError):
    """A job timed out, or its process died."""


class Sandbox:
    """A child process that runs jobs, one at a time, on at most `n_threads` threads."""

    def __init__(self, n_threads: int) -> None:
        limits = dict.fromkeys(_THREAD_LIMITS, str(n_threads))
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=limits | os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # so that the processes which a job starts die with it
        )
        self.job_pipe = cast(IO[bytes], self.process.stdin)
        self.replies: SimpleQueue[bytes | None] = SimpleQueue()
        reply_pipe = cast(IO[bytes], self.process.stdout)
        _start_reader(reply_pipe, self.replies, on_eof=lambda: self.replies.put(None))

    def run[Result](self, job: Callable[[], Result], timeout: float | None) -> Result:
        """Return `job()`. The timeout starts once the job's modules have been imported."""
        with suppress(BrokenPipeError):  # a dead process is detected by its missing reply
            _send_message(self.job_pipe, job)
        self._receive_reply(timeout=None)  # the "started" acknowledgment
        return cast(Result, self._receive_reply(timeout))

    def _receive_reply(self, timeout: float | None) -> Any:
        try:
            reply = self.replies.get(timeout=timeout)
        except Empty:
            self.kill_process()
            raise JobLostError(f"timed out after {timeout:g} s") from None
        if reply is None:
            self.kill_process()
            raise JobLostError(f"its process died with exit status {self.process.returncode}")
        value = pickle.loads(reply)
        if isinstance(value, Exception):
            raise value
        return value

    def kill_process(self) -> None:
        """Kill the process and its descendants."""
        if self.process.returncode is None:
            _kill_group(self.process.pid)
        self.process.wait()
        with suppress(OSError):
            self.job_pipe.close()


class SandboxPool:
    """A pool of sandboxes shared by threads. It unpickles as the receiving process's pool."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self.started: list[Sandbox] = []
        self.idle: SimpleQueue[Sandbox] = SimpleQueue()
        self.closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_worker_pool, ()

    @contextmanager
    def acquire_sandbox(self) -> Iterator[Sandbox]:
        """Yield an idle sandbox or a new one, and return it to the pool afterward."""
        if self.closed:
            raise JobLostError("the run was interrupted")
        try:
            sandbox = self.idle.get_nowait()
        except Empty:
            self.started.append(sandbox := Sandbox(self.n_threads))
        try:
            yield sandbox
        finally:
            if sandbox.process.returncode is None:
                self.idle.put(sandbox)

    def close(self) -> None:
        """Kill every sandbox, busy or not."""
        self.closed = True
        for sandbox in self.started:
            sandbox.kill_process()


_WORKER_POOL = SandboxPool(n_threads=1)


def _get_worker_pool() -> SandboxPool:
    """Return the sandboxes of a joblib or Dask worker, which last as long as it does."""
    return _WORKER_POOL


def _send_message(pipe: IO[bytes], value: Any) -> None:
    """Pickle twice, so that a value that fails to unpickle does not desynchronize the stream."""
    pickle.dump(cloudpickle.dumps(value), pipe)
    pipe.flush()


def _start_reader(pipe: IO[bytes], messages: SimpleQueue[Any], on_eof: Callable[[], None]) -> None:
    """Move messages from a pipe to a queue, on a thread."""

    def read_messages() -> None:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(pipe))
        on_eof()

    threading.Thread(target=read_messages, daemon=True).start()


def _kill_group(pid: int) -> None:
    with suppress(OSError):  # already gone
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def _serve_jobs() -> None:
    """Run jobs until the parent closes the pipe or dies, which also aborts the current job."""
    job_pipe, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a job prints must not mix with the replies
    jobs: SimpleQueue[bytes] = SimpleQueue()
    _start_reader(job_pipe, jobs, lambda: _kill_group(os.getpid()))
    while True:
        try:
            job = pickle.loads(jobs.get())
            _send_message(replies, "started")
            _send_message(replies, job())
        except Exception as error:
            _send_message(replies, error)


if __name__ == "__main__":
    _serve_jobs()
