"""scikit-learn's support vector machines: the peers of the re-balanced SVM and of moving points."""

from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, LinearSVC

from marginkit.classifiers.svm.objective import compute_costs


class BalancedLinearSVC(LinearSVC):
    """liblinear on `RebalancedSVC`'s objective, for labels 0 and 1, where 1 is the minority."""

    def __init__(self, balance=0.0, total=100.0, loss="squared_hinge", tol=1e-4):
        super().__init__(C=0.5, loss=loss, tol=tol, dual=True, max_iter=100_000, random_state=0)
        self.balance, self.total = balance, total

    def fit(self, X, y):
        return super().fit(X, y, compute_costs(y == 1, 1.0 + 0 * y, self.balance, self.total))


def make_calibrated_linear_svc():
    """Return three linear SVMs, each calibrated on its held-out fold."""
    return CalibratedClassifierCV(LinearSVC(), cv=3)


def make_calibrated_svc():
    """Return scikit-learn's recommended replacement for `SVC(probability=True)`."""
    return CalibratedClassifierCV(SVC(), ensemble=False)


def make_tuned_svc():
    return GridSearchCV(SVC(), {"C": [0.1, 1, 10, 100], "gamma": [0.1, 0.3, 1, 3, 10]}, cv=3)
