"""Peers that run in a second Python environment, behind a proxy estimator.

CatBoost has no build for Python 3.15, and imbalanced-learn cannot be installed beside the latest
scikit-learn. `make bench` creates their environment; PEER_PYTHON names another interpreter.
"""

import os
import pickle
import pkgutil
import subprocess
import sys
import time
from functools import cache, partialmethod
from pathlib import Path

from sklearn.base import BaseEstimator, ClassifierMixin

ROOT = Path(__file__).parents[2]
_worker_cpu_seconds = 0.0


def get_cpu_time() -> float:
    """Return the CPU seconds of this process, plus those of its calls to isolated peers."""
    return time.process_time() + _worker_cpu_seconds


class IsolatedEstimator(ClassifierMixin, BaseEstimator):
    """Forwards calls to `module:Class` in the worker, which holds one fitted model per class."""

    def __init__(self, class_path: str, parameters: dict | None = None):
        self.class_path = class_path
        self.parameters = parameters

    def start(self):
        """Start the worker and import the peer, so that no timed call pays for either."""
        self._call(None)
        return self

    def fit(self, X, y):
        self._call("fit", X, y)
        return self

    def _call(self, method, *arguments):
        global _worker_cpu_seconds
        worker = _start_worker(os.getpid())
        pickle.dump((self.class_path, self.parameters or {}, method, arguments), worker.stdin)
        worker.stdin.flush()
        result, cpu_seconds = pickle.load(worker.stdout)
        _worker_cpu_seconds += cpu_seconds
        return result

    predict = partialmethod(_call, "predict")
    predict_proba = partialmethod(_call, "predict_proba")


class IsolatedSampler(IsolatedEstimator):
    predict = predict_proba = None
    fit_resample = partialmethod(IsolatedEstimator._call, "fit_resample")


@cache
def _start_worker(pid: int) -> subprocess.Popen:
    """Keyed by `pid`, so that a forked process starts a worker of its own."""
    python = os.environ.get("PEER_PYTHON", ROOT / "build/peers/bin/python")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([python, "-m", __spec__.name], cwd=ROOT, **pipes)


def _serve_calls() -> None:
    requests, responses, models = sys.stdin.buffer, sys.stdout.buffer, {}
    sys.stdout = sys.stderr
    while requests.peek():
        class_path, parameters, method, arguments = pickle.load(requests)
        if method in (None, "fit", "fit_resample"):
            models[class_path] = pkgutil.resolve_name(class_path)(**parameters)
        start = time.process_time()
        result = method and getattr(models[class_path], method)(*arguments)
        pickle.dump((None if method == "fit" else result, time.process_time() - start), responses)
        responses.flush()


if __name__ == "__main__":
    _serve_calls()
