"""A trial of a comparison: one model, cross-validated on one table."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import clone, config_context
from sklearn.metrics import get_scorer, get_scorer_names

from marginkit.core.calibration import expand_binary_scores
from marginkit.core.fitting import fit_with_groups
from marginkit.core.splits import Fold
from marginkit.core.targets import get_rarest_class
from marginkit.core.wrappers import take_rows
from marginkit.evaluation.comparison.sandbox import JobLostError, SandboxPool
from marginkit.metrics.ranking import compute_average_precision, compute_mean_auc
from marginkit.runtime.types import Array, Floats, Table

type Scorer = Callable[[Any, Table, Array], float]
type Job = Callable[[], TrialResult]


class LabelNoise(NamedTuple):
    """Symmetric label noise. For one seed, a higher rate changes a superset of the labels."""

    rate: float
    seed: int

    def flip_labels(self, y: Array, fold_index: int) -> Array:
        """Give a fraction `rate` of each class's rows another class, drawn uniformly.

        >>> int(LabelNoise(0.2, seed=0).flip_labels(np.repeat([0, 1], [90, 10]), 0)[:90].sum())
        18
        """
        y_encoded, classes = pd.factorize(y)
        rng = np.random.default_rng([self.seed, fold_index])
        ranks = pd.Series(rng.random(len(y))).groupby(y_encoded).rank().to_numpy()
        # Randomized rounding keeps the rate unbiased in a small class.
        n_flips = self.rate * np.bincount(y_encoded) + rng.random(len(classes))
        shifts = rng.integers(1, max(len(classes), 2), len(y)) * (ranks <= n_flips[y_encoded])
        return np.asarray(classes[(y_encoded + shifts) % len(classes)])


class TrialData(NamedTuple):
    """A table and its folds."""

    X: Table
    y: Array
    groups: Array | None
    detected_groups: Any
    folds: list[Fold]
    noise: LabelNoise | None = None  # injected into the training labels


class TrialResult(NamedTuple):
    """The score and time of each fold, or the reason for the failure."""

    scores: list[float]
    seconds: list[float]
    failure: str | None = None

    @classmethod
    def from_error(cls, error: BaseException) -> TrialResult:
        """Record an error, on one line."""
        prefix = "" if isinstance(error, JobLostError) else f"{type(error).__name__}: "
        return cls([], [], prefix + " ".join(str(error).split()))


def run_trial(model: Any, data: TrialData, scorer: Scorer, config: dict[str, Any]) -> TrialResult:
    """Fit a clone of the model on each fold, under the caller's scikit-learn settings."""
    result = TrialResult([], [])
    try:
        with config_context(**config):
            for fold_index, (train, test) in enumerate(data.folds):
                X, y, *groups = take_rows(train, data.X, data.y, data.groups, data.detected_groups)
                y = data.noise.flip_labels(y, fold_index) if data.noise else y
                start = time.perf_counter()
                fitted = fit_with_groups(clone(model), X, y, *groups)
                result.scores.append(float(scorer(fitted, *take_rows(test, data.X, data.y))))
                result.seconds.append(time.perf_counter() - start)
        if np.isinf(result.scores).any() or np.isnan(result.scores).all():
            raise ValueError(f"`scoring` must give finite scores, not {result.scores}.")
    except (Exception, SystemExit) as error:
        return TrialResult.from_error(error)
    return result


def run_in_sandbox(job: Job, pool: SandboxPool, timeout: float | None) -> TrialResult:
    """Run a trial in a child process."""
    try:
        with pool.acquire_sandbox() as sandbox:
            return sandbox.run(job, timeout)
    except Exception as error:
        return TrialResult.from_error(error)


def clone_with_seed(model: Any, seed: int) -> Any:
    """Clone a model, setting each nested `random_state` that is None to `seed`."""
    model = clone(model)
    unset = (name for name, value in model.get_params().items() if value is None)
    return model.set_params(**{n: seed for n in unset if n.split("__")[-1] == "random_state"})


def make_scorer(scoring: str | Scorer, y: Array) -> Scorer:
    """Return the scorer of a table with the labels `y`."""
    if callable(scoring):
        return scoring
    if scoring == "roc_auc":
        return _score_auc
    if scoring == "rare_ap":
        classes, counts = np.unique(y, return_counts=True)
        return partial(_score_average_precision, get_rarest_class(classes.tolist(), counts))
    if scoring not in get_scorer_names():
        raise ValueError(
            "scoring must be 'roc_auc', 'rare_ap', the name of one of scikit-learn's scorers "
            f"(such as 'balanced_accuracy' or 'neg_log_loss') or a function, not {scoring!r}."
        )
    scorer: Scorer = get_scorer(scoring)
    return scorer


def _score_auc(model: Any, X: Table, y: Array) -> float:
    """Return the mean one-vs-rest ROC AUC of the classes in `y`, or NaN if there is only one."""
    y_encoded, labels = pd.factorize(y)
    if len(labels) < 2:
        return np.nan
    scores = _predict_label_scores(labels, model, X)
    return float(compute_mean_auc(scores, y_encoded, np.ones(len(y))))


def _score_average_precision(label: Any, model: Any, X: Table, y: Array) -> float:
    if not (y == label).any():
        return np.nan
    scores = _predict_label_scores([label], model, X)[:, 0]
    return float(compute_average_precision(scores, y == label, np.ones(len(y))))


def _predict_label_scores(labels: Any, model: Any, X: Table) -> Floats:
    """Return a column of scores for each label; a constant one if the model never saw it."""
    methods = ["predict_proba", "decision_function"]
    if len(model.classes_) == 2:  # log-odds still rank where probabilities have saturated
        methods.reverse()
    method = next((name for name in methods if hasattr(model, name)), None)
    if method is None:
        raise TypeError(f"The model has none of {methods}. Use `scoring='balanced_accuracy'`.")
    scores = pd.DataFrame(expand_binary_scores(getattr(model, method)(X)), columns=model.classes_)
    if scores.isna().any(axis=None):
        raise ValueError(f"The model's {method} returned NaN.")
    return np.asarray(scores.reindex(columns=labels, fill_value=0.0))
