"""skrub's default pipeline, on one thread. Only the isolated environment imports this."""

from skrub import tabular_pipeline
from threadpoolctl import threadpool_limits


class Skrub:
    def fit(self, X, y):
        with threadpool_limits(1):
            self.model = tabular_pipeline("classifier").fit(X, y)

    def predict_proba(self, X):
        with threadpool_limits(1):
            return self.model.predict_proba(X)
