"""The emphasis boosting classifier."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from marginkit.classifiers.boosting.ensemble import Ensemble, fit_ensemble
from marginkit.classifiers.boosting.params import is_auto, make_auto_folds, make_ensemble_config
from marginkit.classifiers.boosting.regressor_booster import predict_clipped
from marginkit.classifiers.trees import join_trees, sum_leaves
from marginkit.classifiers.trees.prediction import CHILD, COLUMN
from marginkit.core import holdout
from marginkit.core.base import LogitClassifier, logits_to_decision, logits_to_proba
from marginkit.core.calibration import Calibration, fit_calibration
from marginkit.core.labels import ClassWeight, validate_training_data
from marginkit.core.validation import resolve_seed
from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Array, Floats, Table


class EmphasisBoostClassifier(LogitClassifier):
    """Real AdaBoost whose row weights mix an emphasis on errors with one on the boundary.

    With labels y of -1 and +1 and the score f so far, a learner gets row weights proportional to
    ``exp(emphasis * (f - y)**2 - (1 - emphasis) * f**2)``. More than two classes get one
    one-vs-rest ensemble each.

    With ``learning_rate=1``, or with an `estimator`, every "auto" takes the published algorithm's
    value. Otherwise it depends on the number of rows; docs/boosting.md lists the values.

    Parameters
    ----------
    estimator : regressor, default=None
        The learner: any regressor whose `fit` takes `sample_weight`. By default, a shallow tree on
        binned columns, which `max_depth`, `min_samples_leaf`, `max_features` and `cuts` set.
    emphasis : "dynamic" or float, default="dynamic"
        From 0 (the boundary only) to 1 (errors only); 0.5 is Real AdaBoost. "dynamic" fits a
        learner for each of 0, 0.1, ..., 1 and keeps the one with the largest edge.
    n_estimators : int, default=500
        The maximum number of rounds of each ensemble.
    tol : float, None or "auto", default="auto"
        Boosting stops when the mean of the last 10 alphas is under this fraction of their sum, or
        when the held-out loss stops falling. None turns both off.
    learning_rate : float or "auto", default="auto"
        Multiplies each alpha; at most 1.
    subsample : float or "auto", default="auto"
        The maximum fraction of the rows that a round's learners are fitted to.
    emphasis_every : int or "auto", default="auto"
        The dynamic emphasis is selected again after this many rounds.
    max_depth : int or "auto", default="auto"
        At most 14.
    min_samples_leaf : int or "auto", default="auto"
    max_features : int, float, "sqrt" or "auto", default="auto"
        The columns evaluated at each node: a count or a fraction.
    cuts : {"auto", "best", "random"}, default="auto"
        Whether a node evaluates every split of a column, or one at random.
    cv : int, splitter, None or "auto", default="auto"
        Folds that set the number of rounds and calibrate the probabilities. "auto" takes 3 folds,
        or one fifth of 10,000 rows or more, and none if `tol` is None.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        The number of threads, over classes or folds. Results do not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    emphases_, edges_, alphas_ : ndarray of shape (n_rounds,)
        Each round's emphasis, edge and weight. With more than two classes, a list of such arrays.
    stop_reason_ : str
        "n_estimators", "tol", "held-out loss", "no edge" or "perfect". With more than two classes,
        a list.
    n_rounds_ : ndarray of shape (n_ensembles,)
    trees_ : Trees or None
        The default learners, concatenated over the ensembles.
    estimators_ : list
        The fitted clones of `estimator`, in the same order.
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        Only when folds were used. NaN for a row that was never held out.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's fraction of the loss removed. Only for learners that report importances.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(300, noise=0.2, random_state=0)
    >>> model = EmphasisBoostClassifier().fit(X, y)
    >>> model.predict([[0.0, 1.0], [1.0, -0.5]]).tolist()
    [0, 1]
    >>> len(model.emphases_) == len(list(model.staged_predict(X)))
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        emphasis: float | str = "dynamic",
        n_estimators: int = 500,
        tol: float | str | None = "auto",
        *,
        learning_rate: float | str = "auto",
        subsample: float | str = "auto",
        emphasis_every: int | str = "auto",
        max_depth: int | str = "auto",
        min_samples_leaf: int | str = "auto",
        max_features: float | str = "auto",
        cuts: str = "auto",
        cv: Any = "auto",
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.estimator = estimator
        self.emphasis = emphasis
        self.n_estimators = n_estimators
        self.tol = tol
        self.learning_rate = learning_rate
        self.subsample = subsample
        self.emphasis_every = emphasis_every
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.cuts = cuts
        self.cv = cv
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the ensembles. Rows that share a value of `groups` are held out together."""
        X_train, labels = validate_training_data(self, X, y, sample_weight, groups)
        seed, n_classes, folds = resolve_seed(self.random_state), len(self.classes_), []
        if is_auto(self.cv):
            weighted_groups = holdout.resolve_groups(X_train, y, labels, groups)
            folds = make_auto_folds(self, X_train, labels.y_encoded, weighted_groups, seed)
        elif self.cv is not None:
            folds = holdout.make_cv_folds(X, y, labels, self.cv, groups, seed)
        config = make_ensemble_config(self, X_train, folds)
        weights = labels.weights / labels.weights.mean()

        def fit_class(class_index: int) -> Ensemble:
            signs = np.where(labels.y_encoded == class_index, 1.0, -1.0)
            return fit_ensemble(signs, weights, config, seed + 1000 * class_index)

        class_indices, description = ([1], "") if n_classes == 2 else (range(n_classes), "Boosting")
        ensembles = list(parallel_map(fit_class, class_indices, self.n_jobs, description))
        self._store_ensembles(ensembles, config.learning_rate)
        self.calibration_ = Calibration(1.0, np.zeros(n_classes))
        self.__dict__.pop("held_out_proba_", None)
        if folds:
            test = np.concatenate([fold.test for fold in folds])
            scores = _sums_to_scores(np.column_stack([each.oof_scores for each in ensembles]))
            y_test, test_weights = labels.y_encoded[test], labels.weights[test]
            self.calibration_ = fit_calibration(scores, y_test, test_weights)
            logits = self.calibration_.compute_logits(scores)
            oof_proba = holdout.average_held_out_proba(logits, test, len(X_train))
            self.held_out_proba_ = holdout.scatter_to_input_rows(oof_proba, y, labels)
        return self

    def staged_decision_function(self, X: Table) -> Iterator[Floats]:
        """Yield `decision_function` after each round. A stopped ensemble keeps its last score."""
        return map(logits_to_decision, self._iter_staged_logits(self._validate_predict_input(X)))

    def staged_predict_proba(self, X: Table) -> Iterator[Floats]:
        """Yield `predict_proba` after each round, under the final calibration."""
        return map(logits_to_proba, self._iter_staged_logits(self._validate_predict_input(X)))

    def staged_predict(self, X: Table) -> Iterator[Array]:
        """Yield `predict` after each round."""
        return (self.classes_[proba.argmax(axis=1)] for proba in self.staged_predict_proba(X))

    def _store_ensembles(self, ensembles: list[Ensemble], learning_rate: float) -> None:
        learners, emphases, edges, gains = zip(*(each.rounds for each in ensembles), strict=True)

        def unwrap_if_binary(values: Any) -> Any:
            return list(values) if len(ensembles) > 1 else values[0]

        self.initial_scores_ = np.array([ensemble.initial_score for ensemble in ensembles])
        self.n_rounds_ = np.array([len(each) for each in edges])
        self.emphases_, self.edges_ = unwrap_if_binary(emphases), unwrap_if_binary(edges)
        self.alphas_ = unwrap_if_binary([learning_rate * np.arctanh(each) for each in edges])
        self.stop_reason_ = unwrap_if_binary([ensemble.stop_reason for ensemble in ensembles])
        self.trees_, self.estimators_ = None, []
        if self.estimator is None:
            for output_index, trees in enumerate(learners):
                trees.links[trees.links[:, CHILD] == 0, COLUMN] = output_index
            self.trees_ = join_trees(learners)
        else:
            self.estimators_ = [learner for each in learners for learner in each]
        self.__dict__.pop("feature_importances_", None)
        if importances := [each for each in gains if each is not None]:
            self.feature_importances_ = np.sum(importances, axis=0) / (np.sum(importances) or 1)

    def _sum_learners(self, X: Floats, start: int, stop: int) -> Floats:
        """Sum the learners from `start` up to `stop`, each into its ensemble's column."""
        n_ensembles = len(self.n_rounds_)
        if self.trees_ is not None:
            trees = self.trees_.get_slice(start, stop)
            return sum_leaves(trees, X, n_ensembles, n_jobs=self.n_jobs)
        sums, alphas = np.zeros((len(X), n_ensembles)), np.hstack([[], *self.alphas_])
        ensemble_indices = np.repeat(np.arange(n_ensembles), self.n_rounds_)
        for i in range(start, stop):
            sums[:, ensemble_indices[i]] += alphas[i] * predict_clipped(self.estimators_[i], X)
        return sums

    def _compute_logits(self, X: Floats) -> Floats:
        sums = self._sum_learners(X, 0, self.n_rounds_.sum())
        return self.calibration_.compute_logits(_sums_to_scores(self.initial_scores_ + sums))

    def _iter_staged_logits(self, X: Floats) -> Iterator[Floats]:
        sums = np.zeros((len(X), len(self.n_rounds_)))
        offsets = np.cumsum(self.n_rounds_) - self.n_rounds_
        for stage in range(self.n_rounds_.max()):
            for index in offsets[stage < self.n_rounds_] + stage:
                sums += self._sum_learners(X, index, index + 1)
            yield self.calibration_.compute_logits(_sums_to_scores(self.initial_scores_ + sums))


def _sums_to_scores(sums: Floats) -> Floats:
    """Return the log-odds of two classes, or the one-vs-rest log-probabilities of more."""
    logits = 2 * sums  # an ensemble's sum estimates half the log-odds of its class
    if logits.shape[1] == 1:
        return logits[:, 0]
    return np.asarray(np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits))))  # fast log_expit
