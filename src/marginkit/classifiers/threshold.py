"""The decision threshold: the only estimator whose label need not be the most probable class."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, check_array, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, column_or_1d

from marginkit.classifiers.decision_rule import DecisionRule, Objective, fit_decision_rule
from marginkit.classifiers.held_out_scores import (
    TrainingData,
    cross_validate_scores,
    get_stored_scores,
    predict_scores,
)
from marginkit.classifiers.held_out_summary import summarize_held_out
from marginkit.core.base import logits_to_proba
from marginkit.core.calibration import fit_calibration
from marginkit.core.dependence import detect_groups
from marginkit.core.fitting import accepts_sample_weight
from marginkit.core.labels import (
    encode_labels,
    validate_labels,
    validate_sample_weight,
)
from marginkit.core.noise import NOISE_TYPES, fit_correction, impute_labels
from marginkit.core.splits import FewerFoldsWarning
from marginkit.core.targets import get_default_positive
from marginkit.core.validation import check_choice, check_row_order
from marginkit.core.wrappers import get_steps
from marginkit.runtime.types import Array, Floats, Ints, Table

_SUFFICIENT_HELD_OUT = 400  # rows per class, after which more folds barely move the threshold


class ThresholdClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Calibrate a classifier on held-out rows, and set its decision threshold for an objective.

    The held-out scores are the estimator's own `held_out_proba_` where it has them and no earlier
    step of a pipeline learns from `y`. Otherwise they come from cross-validation that keeps
    duplicates and groups together. A `FrozenEstimator` is not refitted: give it new rows.

    Parameters
    ----------
    estimator : classifier or Pipeline
        It needs `predict_proba` or `decision_function`.
    optimize : {"balanced_accuracy", "f1", "accuracy"}, default="balanced_accuracy"
        The objective, unless one of the next three is given. F1 is that of the positive class.
    min_recall, min_precision : float, optional
        The recall or precision required of the positive class.
    confidence : float, default=0.9
        The probability with which that requirement holds on new rows.
    costs : dict, optional
        ``{label: cost of missing a row of that class}``. Other classes cost 1.
    positive : label, optional
        By default the rarest class, other than one of under 10 rows beside two far larger ones.
    noise : {"auto", "none", "symmetric", "missed"}, optional
        The label noise to correct for, as in `AutoClassifier`. Probabilities and the objective
        then refer to estimated true labels. By default the estimator's `noise`, or else "none".
    cv : int or splitter, default=3
        Used only if `held_out_proba_` is not.
    random_state : int, default=0
        Seeds the folds.

    Attributes
    ----------
    estimator_ : the fitted estimator
    classes_ : ndarray of shape (n_classes,)
    positive_ : label
    threshold_ : float or None
        A row is positive when that class's probability is at least this. None when there are more
        than two classes and the objective covers all of them.
    lower_bound_ : float or None
        The recall or precision that holds with probability `confidence`: the required one or,
        with a warning, less. None for other objectives.
    noise_rate_ : float
        The estimated fraction of wrong labels that was corrected for, or 0 without a correction.
    class_weights_ : ndarray of shape (n_classes,)
        A row that `threshold_` does not decide gets the largest probability times this weight.
    held_out_summary_ : HeldOutSummary
        Histograms of the held-out probabilities, from which `predict_table` and `evaluate_model`
        choose other thresholds and prediction sets.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from marginkit import ThresholdClassifier
    >>> X, y = make_classification(1000, weights=[0.9], random_state=0)
    >>> model = ThresholdClassifier(LogisticRegression()).fit(X, y)
    >>> model.positive_, round(model.threshold_, 1)
    (1, 0.1)
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Any,
        *,
        optimize: str = "balanced_accuracy",
        min_recall: float | None = None,
        min_precision: float | None = None,
        confidence: float = 0.9,
        costs: Mapping[Any, float] | None = None,
        positive: Any = None,
        noise: str | None = None,
        cv: Any = 3,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.optimize = optimize
        self.min_recall = min_recall
        self.min_precision = min_precision
        self.confidence = confidence
        self.costs = costs
        self.positive = positive
        self.noise = noise
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: Table,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        original_labels: Any = None,
    ) -> Self:
        """Fit the estimator, then its calibration and threshold. No fold splits a group.

        Where `y` is a reviewer's answer, `original_labels` has the label before the review, as
        evidence for the noise correction. It is missing in all other rows.
        """
        self.get_objective().validate()
        check_choice("noise", self.noise, [None, *NOISE_TYPES])
        data = self._validate_data(X, y, groups, sample_weight)
        check_row_order(y=y, original_labels=original_labels)
        if original_labels is None:
            original_labels = np.full(len(data.y), None)
        if len(original_labels) != len(data.y):
            raise ValueError(
                f"`original_labels` has {len(original_labels):,} entries, but y has "
                f"{len(data.y):,}. Pass one per row, missing where it was not reviewed."
            )
        self.estimator_ = data.fit_clone(self.estimator)
        labels = encode_labels(data.y, data.sample_weight)
        self.classes_, classes = labels.classes, labels.classes.tolist()
        counts = np.bincount(labels.y_encoded)
        default_positive = get_default_positive(classes, counts)
        self.positive_ = default_positive if self.positive is None else self.positive
        check_choice("positive", self.positive_, classes)

        scores = self._compute_held_out_scores(data, labels.indices, labels.y_encoded)
        is_held_out = ~np.isnan(scores).any(axis=1)
        scores, y_encoded = scores[is_held_out], labels.y_encoded[is_held_out]
        weights = labels.sample_weight[is_held_out]
        totals = np.bincount(labels.y_encoded, labels.sample_weight)
        weights *= totals[y_encoded] / np.bincount(y_encoded, weights)[y_encoded]  # class priors
        y_original = pd.Index(classes, dtype=object).get_indexer(
            pd.Index(original_labels, dtype=object)
        )
        y_original = y_original[labels.indices][is_held_out]
        y_encoded = self._calibrate_scores(scores, y_encoded, weights, y_original)
        proba = logits_to_proba(self.calibration_.compute_logits(scores))
        group_ids = data.detected.group_ids[labels.indices][is_held_out]
        self.held_out_summary_ = summarize_held_out(proba, y_encoded, weights, counts, group_ids)
        _, self.threshold_, self.class_weights_, self.lower_bound_ = fit_decision_rule(
            self.get_objective(),
            self.classes_,
            classes.index(self.positive_),
            self.held_out_summary_,
        )
        return self

    def predict_proba(self, X: Table) -> Floats:
        """Return calibrated class probabilities, of shape (n_rows, n_classes)."""
        check_is_fitted(self)
        scores = predict_scores(self.estimator_, X, self.classes_)
        return logits_to_proba(self.calibration_.compute_logits(scores))

    def predict(self, X: Table) -> Array:
        """Return each row's label at the operating point."""
        return self.apply_threshold(self.predict_proba(X))

    def apply_threshold(self, probabilities: Floats) -> Array:
        """Return the labels that follow from the output of `predict_proba`."""
        return np.asarray(self.classes_[self.get_decision_rule().predict_indices(probabilities)])

    def get_objective(self) -> Objective:
        """Return the parameters that select the decision rule."""
        return Objective(*(getattr(self, name) for name in Objective._fields))

    def get_decision_rule(self) -> DecisionRule:
        """Return the fitted attributes that turn probabilities into labels."""
        positive_index = self.classes_.tolist().index(self.positive_)
        return DecisionRule(positive_index, self.threshold_, self.class_weights_, self.lower_bound_)

    def score(self, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.estimator_.feature_names_in_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _validate_data(self, X: Table, y: Any, groups: Any, sample_weight: Any) -> TrainingData:
        check_row_order(X=X, y=y, groups=groups, sample_weight=sample_weight)
        X, y, groups = indexable(X, y, None if groups is None else np.asarray(groups))
        y = column_or_1d(None if y is None else validate_labels(y), warn=True)
        if sample_weight is not None:
            if not accepts_sample_weight(self.estimator):
                raise ValueError(
                    f"`sample_weight` was given, but {self.estimator!r:.60} does not accept it. "
                    "Omit it, or use another estimator."
                )
            sample_weight = validate_sample_weight(sample_weight, len(y))
        if 0 in getattr(X, "shape", ()):
            check_array(X, accept_sparse=True, dtype=None)  # raises
        typed_columns = getattr(get_steps(self.estimator)[0], "kinds", None) or ()
        detected = detect_groups(X, y, groups, exclude=typed_columns)
        return TrainingData(X, y, groups, detected, sample_weight)

    def _compute_held_out_scores(self, data: TrainingData, rows: Ints, y_encoded: Ints) -> Floats:
        """Return a score for each of `rows` and each class, or NaN if it was not held out."""
        scores = get_stored_scores(self.estimator, self.estimator_, data, self.classes_)
        if scores is None:
            count = np.inf if self.min_recall or self.min_precision else _SUFFICIENT_HELD_OUT
            scores = cross_validate_scores(
                self.estimator, data, self.classes_, self.cv, self.random_state, count
            )
        if len(np.unique(y_encoded[~np.isnan(scores[rows]).any(axis=1)])) < 2:
            message = "Too few rows to hold any out: the threshold is set on the training rows."
            warnings.warn(message, FewerFoldsWarning, stacklevel=3)
            scores = predict_scores(self.estimator_, data.X, self.classes_)
        return scores[rows]

    def _calibrate_scores(
        self, scores: Floats, y_encoded: Ints, weights: Floats, y_original: Ints
    ) -> Ints:
        """Fit `calibration_`. Return the labels that it predicts: given, or imputed true ones."""
        self.calibration_, self.noise_rate_ = fit_calibration(scores, y_encoded, weights), 0.0
        noise = self.noise or getattr(get_steps(self.estimator)[-1], "noise", None)
        if noise not in NOISE_TYPES:  # another library's parameter may have the same name
            return y_encoded
        # A review removes the most evident errors, so the noise model needs the original labels.
        is_reviewed = y_original >= 0
        y_given = np.where(is_reviewed, y_original, y_encoded)
        y_reviewed = np.where(is_reviewed, y_encoded, -1)
        calibration = self.calibration_
        if is_reviewed.any():
            calibration = fit_calibration(scores, y_given, weights)
        logits = calibration.compute_logits(scores)
        if not (correction := fit_correction(logits, y_given, weights, noise, y_reviewed)):
            return y_encoded
        self.calibration_, self.noise_rate_ = correction.compose(calibration), correction.rate
        y_imputed = impute_labels(correction.posterior.compute_label_proba(), y_given)
        return np.where(is_reviewed, y_encoded, y_imputed)
