"""CatBoost at its defaults, run in the isolated peers' environment."""

from benchmarks.peers.isolated import IsolatedEstimator

_MODULE = "benchmarks.peers.catboost_models"


class CatBoost(IsolatedEstimator):
    """On one-hot categories, or with `native` on its own category and text handling."""

    def __init__(self, native: bool = False, thread_count: int = -1):
        self.native, self.thread_count = native, thread_count
        class_name = "NativeCatBoost" if native else "OneHotCatBoost"
        super().__init__(f"{_MODULE}:{class_name}", {"thread_count": thread_count})
