"""From a raw table to a calibrated blend of models."""

from collections.abc import Mapping
from functools import cached_property
from time import perf_counter
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from marginkit.automl.entity_offsets import fit_entity_offsets, get_entity_offsets
from marginkit.automl.members import PRIMARY_MODEL
from marginkit.classifiers.gabriel import Explanation
from marginkit.core.base import LogitClassifier, logits_to_proba
from marginkit.core.holdout import scatter_to_input_rows, select_weighted_groups
from marginkit.core.labels import ClassWeight, Labels, encode_labels, validate_labels
from marginkit.core.noise import NOISE_TYPES, fit_correction
from marginkit.core.validation import check_choice, check_number, check_row_order, resolve_seed
from marginkit.inspection.encoded_model import EncodedModel
from marginkit.inspection.explanation import MAX_EXPLAINED_COLUMNS, ColumnExplainer
from marginkit.inspection.importances import compute_importances
from marginkit.runtime.types import Floats, Table
from marginkit.tables import TableEncoder, to_frame
from marginkit.tables.encoding.references import select_sample_rows
lazy from marginkit.automl.fitting import FitOptions, blend_members, fit_members
lazy from marginkit.automl.knowledge import KnowledgeBase
lazy from marginkit.core.dependence import detect_groups


class AutoClassifier(LogitClassifier):
    """Encode a raw table, fit several models, blend them and calibrate.

    The members are `GabrielClassifier`, logistic regression, forests and boosted trees. Each is
    fitted once. Their weights are fitted to their leave-one-out and out-of-bag predictions, and
    regularized toward a prior that depends on the table's shape.

    Parameters
    ----------
    knowledge : KnowledgeBase or path, optional
        If given, each member's prior weight is discounted by its regret on similar tables.
    budget : float, default=600
        The total cost allowed, in about CPU seconds. Costs are estimated from the table's shape,
        so results are reproducible. `GabrielClassifier` is always fitted.
    time_limit : float, optional
        Seconds. A member is not started if it is estimated to finish later, and none is
        interrupted. Results then depend on the machine.
    noise : {"auto", "none", "symmetric", "missed"}, default="auto"
        The label noise for which probabilities are corrected, as in `estimate_noise`. "auto"
        corrects them only if the evidence is clear.
    kinds : dict, optional
        Passed to `TableEncoder`.
    class_weight : dict or "balanced", optional
        Multiplies each class's odds.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        Threads. Results do not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    leaderboard_ : DataFrame
        One row per candidate, by decreasing weight: ``model``, ``weight``, ``held_out_auc``,
        ``prior_weight``, ``expected_regret``, ``work`` and ``status``.
    noise_rate_ : float
        The estimated fraction of wrong labels that was corrected for, or 0 without a correction.
    encoder_ : TableEncoder
    members_ : dict
        The fitted members, by name. They take encoded rows, and their labels are 0, 1, ...
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        The blend of the members' held-out probabilities; NaN where one of them has none. The blend
        was fitted to these, so they are slightly optimistic: not a test score.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each input column's fraction of the change in probabilities when columns are permuted.
        Computed on first use, from up to 1,000 encoded training rows, which are not saved.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> X["cellar"] = ["north", "south", None, "west"] * 44 + ["north"] * 2
    >>> model = AutoClassifier().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> float(model.leaderboard_.weight.sum().round(6))
    1.0
    """

    def __init__(
        self,
        knowledge: KnowledgeBase | str | None = None,
        *,
        budget: float = 600,
        time_limit: float | None = None,
        noise: str = "auto",
        kinds: Mapping[str, str] | None = None,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.knowledge = knowledge
        self.budget = budget
        self.time_limit = time_limit
        self.noise = noise
        self.kinds = kinds
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit. `sample_weight` holds frequency weights; rows of a group are held out together."""
        check_number("budget", self.budget)
        check_choice("noise", self.noise, NOISE_TYPES)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, exclusive=True)
        deadline = perf_counter() + (self.time_limit or np.inf)
        seed = resolve_seed(self.random_state)
        options = FitOptions(self.knowledge, self.budget, deadline, seed, self.n_jobs)
        check_row_order(X=X, y=y, sample_weight=sample_weight, groups=groups)
        frame, y = to_frame(X)[0], column_or_1d(y if y is None else validate_labels(y), warn=True)
        check_consistent_length(frame, y)
        labels = encode_labels(y, sample_weight, self.class_weight)
        frame = frame.iloc[labels.indices] if len(labels.indices) < len(y) else frame
        self.classes_, self.training_indices_ = labels.classes, labels.indices

        groups = select_weighted_groups(groups, y, labels)
        detected = detect_groups(frame, labels.y_encoded, groups, exclude=self.kinds or ())
        groups = detected.groups
        X = self._fit_encoder(frame, labels, groups)
        fits = fit_members(X, labels, groups, options)
        self.members_, self.blend_, proba, self.leaderboard_ = blend_members(fits, labels)
        self.entity_offsets_ = fit_entity_offsets(
            frame, self.encoder_, labels, detected.group_ids, proba
        )
        self.held_out_proba_ = scatter_to_input_rows(self._correct_noise(proba, labels), y, labels)
        self.importance_sample_ = EncodedModel(self).encode(frame.iloc[select_sample_rows(len(X))])
        self.__dict__.pop("feature_importances_", None)
        return self

    @cached_property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        return compute_importances(EncodedModel(self), self.importance_sample_)

    def explain(
        self,
        X: Table,
        n_rows: int = 3,
        labels: Any = None,
        examples: tuple[Table, Any] | None = None,
    ) -> Explanation:
        """Return the input columns, and `n_rows` similar rows, for and against each prediction.

        A contribution is the mean decrease in the blend's log-odds of the label when values from
        training replace the column's; it is 0 beyond the 60 most important columns.
        The label is the most probable, or the one in `labels`.
        `examples` is a pair ``(X, y)`` of rows to cite, as in `GabrielClassifier.explain`.
        """
        features = self._validate_predict_input(X)
        labels = self.predict(X) if labels is None else labels
        class_indices = self._encode_labels_to_explain(features, labels)
        if examples is not None:
            example_classes = pd.Index(self.classes_).get_indexer(column_or_1d(examples[1]))
            examples = self._validate_predict_input(examples[0]), example_classes
        gabriel, model = self.members_[PRIMARY_MODEL], EncodedModel(self)
        rows = gabriel.find_examples(features, n_rows, class_indices, examples)
        if examples is None:
            rows = np.append(self.training_indices_, -1)[rows]  # the padding, -1, maps to itself
        references, columns = model.reference_rows, None
        if references is None:  # format 1
            references = gabriel.ensemble_.scaler.reference_values[None]
        elif len(model.columns) > MAX_EXPLAINED_COLUMNS:
            columns = np.argsort(-self.feature_importances_, kind="stable")[:MAX_EXPLAINED_COLUMNS]
        attributions = ColumnExplainer(model, references, columns).explain(
            model.encode(X), class_indices
        )
        return Explanation(self.classes_[class_indices], attributions.contributions, *rows)

    def _fit_encoder(self, frame: pd.DataFrame, labels: Labels, groups: Any) -> Floats:
        self.encoder_ = TableEncoder(self.kinds).set_output(transform="default")
        y = labels.classes[labels.y_encoded]
        X = self.encoder_.fit_transform(frame, y, groups, labels.sample_weight)
        self.n_features_in_ = self.encoder_.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(self.encoder_, "feature_names_in_"):
            self.feature_names_in_ = self.encoder_.feature_names_in_
        return np.asarray(X)

    def _correct_noise(self, proba: Floats, labels: Labels) -> Floats:
        """Calibrate `blend_` to true labels if `noise` calls for it. Return the new `proba`."""
        logits = np.log(np.maximum(proba, 1e-300) / labels.class_weights)
        is_scored = ~np.isnan(proba).any(axis=1)
        y_encoded, weights = labels.y_encoded[is_scored], labels.sample_weight[is_scored]
        correction = fit_correction(logits[is_scored], y_encoded, weights, self.noise)
        self.noise_rate_ = correction.rate if correction else 0.0
        if correction is None:
            return proba
        unweighted = self.blend_.calibration.apply_class_weights(1 / labels.class_weights)
        calibration = correction.compose(unweighted).apply_class_weights(labels.class_weights)
        self.blend_ = self.blend_._replace(calibration=calibration)
        outer = correction.calibration.apply_class_weights(labels.class_weights)
        return logits_to_proba(outer.compute_logits(logits))

    def _predict_logits(self, X: Table) -> Floats:
        return super()._predict_logits(X) + self._get_offsets(X)

    def _get_offsets(self, X: Table) -> Floats | float:
        table = self.entity_offsets_
        return 0.0 if table is None else get_entity_offsets(table, self.encoder_, X)

    def _validate_predict_input(self, X: Table) -> Floats:
        check_is_fitted(self)
        return np.asarray(self.encoder_.transform(X))

    def _compute_logits(self, X: Floats) -> Floats:
        probabilities = np.ones((len(self.members_), len(X), len(self.classes_)))
        for index, model in enumerate(self.members_.values()):
            if self.blend_.weights[index]:
                probabilities[index] = model.predict_proba(X)
        return self.blend_.compute_logits(probabilities)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
