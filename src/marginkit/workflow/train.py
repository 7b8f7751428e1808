"""Training: fit a model on all rows, and cross-validate it against a baseline."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from marginkit.automl.registry import SAVEABLE_MODELS
from marginkit.classifiers.decision_rule import UnmetRequirementWarning
from marginkit.classifiers.threshold import ThresholdClassifier
from marginkit.core.noise import NOISE_TYPES
from marginkit.core.splits import Fold, build_split_groups
from marginkit.core.targets import check_target, get_default_positive
from marginkit.core.validation import check_choice, check_number
from marginkit.evaluation.cross_validation import get_test_indices, predict_out_of_fold
from marginkit.runtime.progress import track_progress
from marginkit.runtime.types import Ints
from marginkit.tables import TableEncoder
from marginkit.workflow.assessment import BASELINE, MODEL, Assessment
from marginkit.workflow.audit import audit_for_report
from marginkit.workflow.dataset import Dataset, check_dataset
from marginkit.workflow.decisions import DecisionPolicy
from marginkit.workflow.diagnostics import Diagnostics, add_path_to_errors
from marginkit.workflow.folds import make_test_folds, make_unseen_level_folds
from marginkit.workflow.levels import LevelScores
from marginkit.workflow.metadata import build_metadata
from marginkit.workflow.models import build_table_model
from marginkit.workflow.objective import ThresholdObjective, resolve_class
from marginkit.workflow.results import TrainingResult
from marginkit.workflow.review.comparison import EncodedReview, ReviewComparison, compare_on_review
from marginkit.workflow.review.training import get_original_labels, predict_test_folds

_MAX_BASELINE_OPERATIONS = 1e11


def train_model(
    dataset: Dataset,
    model: str = "auto",
    *,
    positive: Any = None,
    optimize: str | None = None,
    min_recall: float | None = None,
    min_precision: float | None = None,
    confidence: float = 0.9,
    costs: Mapping[Any, float] | None = None,
    noise: str = "auto",
    folds: int | None = None,
    seed: int = 0,
    audit: bool = True,
) -> TrainingResult:
    """Train a model with a decision threshold and test it, as ``marginkit fit`` does.

    Parameters
    ----------
    dataset : Dataset
        From `load_dataset`. With its `reviewed`, the model is trained on the corrected labels and
        compared with one that is trained on the given labels.
    model : str, default="auto"
        A name that ``marginkit fit --model`` accepts.
    positive : label, optional
        The class to detect. By default, the rarest.
    optimize, min_recall, min_precision, costs : optional
        The objective of the threshold, as in `ThresholdClassifier`. Pass at most one.
    confidence : float, default=0.9
        The probability with which `min_recall` or `min_precision` holds on new rows.
    noise : {"auto", "none", "symmetric", "missed"}, default="auto"
        The label noise to correct for, as in `AutoClassifier`, whatever the model.
    folds : int, optional
        The number of test folds; 0 skips the test. By default 5, or fewer for a large table.
    seed : int, default=0
        Fixes the folds, the model and the intervals.
    audit : bool, default=True
        Whether to audit the labels too, for the suspect rows that `write_report` shows.

    Returns
    -------
    TrainingResult
        With the fitted `model`, `diagnostics` and `to_dict()`.
    """
    check_dataset(dataset)
    check_choice("`model`", model, SAVEABLE_MODELS)
    check_choice("`noise`", noise, NOISE_TYPES)
    check_number("`folds`", folds or 0, integer=True)
    if folds == 1:
        raise ValueError("`folds` must be 2 or more, or 0 to skip the test, not 1.")
    objective = ThresholdObjective(optimize, min_recall, min_precision, costs)
    diagnostics, y = Diagnostics(dataset.diagnostics), dataset.typed_labels
    classes, counts = (array.tolist() for array in np.unique(y, return_counts=True))
    with add_path_to_errors(dataset.path):
        check_target(dataset.y)  # a review may have left one class
        parameters: dict[str, Any] = objective.get_params(classes) | {
            "positive": get_default_positive(classes, counts)
            if positive is None
            else resolve_class(positive, classes, "positive"),
            "confidence": confidence,
            "noise": noise,
            "random_state": seed,
        }
        names = {MODEL: model} | ({BASELINE: "logistic"} if _can_fit_baseline(dataset) else {})
        estimators = {
            role: ThresholdClassifier(
                build_table_model(name, dataset, seed, noise="none"), **parameters
            )
            for role, name in names.items()
        }
        test_folds: list[Fold] = []
        assessment = description = level_scores = comparison = None
        if folds != 0:
            group_ids = _build_group_ids(dataset)
            test_folds, description = make_test_folds(dataset, group_ids, folds, seed, diagnostics)
        original_labels = get_original_labels(dataset)
        with diagnostics.capture_warnings():
            # Fitted first, so that an unsuitable table fails before the longer cross-validation.
            for estimator in track_progress(
                estimators.values(), "Training on all rows", len(names)
            ):
                estimator.fit(dataset.X, y, dataset.split_groups, original_labels=original_labels)
                warnings.simplefilter("ignore", UnmetRequirementWarning)  # only the model's counts
            if test_folds:
                assessment = _cross_validate(estimators, dataset, test_folds, group_ids, seed)
                comparison = _compare_with_given_labels(
                    estimators[MODEL], dataset, assessment, test_folds, group_ids, seed
                )
                level_scores = _score_levels(
                    estimators, dataset, assessment, group_ids, folds, seed
                )
            fitted = estimators[MODEL]
            fitted.card_ = build_metadata(fitted, model, dataset, estimators.get(BASELINE))
    if level_scores:  # outside `capture_warnings`, which would list the diagnostic a second time
        assessment = level_scores.unseen
        diagnostics.add("unseen_levels", level_scores.describe_remedy(), "warning")
        description = f"{description}; scored on new values of {level_scores.column!r}"
    if assessment:
        overall = assessment.scores[MODEL].overall
        scores = {key: tuple(map(float, estimate)) for key, estimate in overall.items()}
        fitted.card_ = fitted.card_._replace(training_scores=scores)
    return TrainingResult(
        policy=DecisionPolicy(fitted),
        model=fitted,
        dataset=dataset,
        class_counts=dict(zip(classes, counts, strict=True)),
        positive=fitted.positive,
        is_default_positive=positive is None,
        assessment=assessment,
        level_scores=level_scores,
        review_comparison=comparison,
        test_description=description,
        audit=audit_for_report(dataset, noise) if audit else None,
        diagnostics=diagnostics,
        seed=seed,
        n_folds=len(test_folds),
    )


def _can_fit_baseline(dataset: Dataset) -> bool:
    """Return whether the table is dense and small enough for logistic regression to be fast."""
    X = dataset.X
    n_operations = dataset.y.nunique() * np.prod(X.shape, dtype=float) * min(X.shape)
    return not sparse.issparse(X) and bool(n_operations <= _MAX_BASELINE_OPERATIONS)


def _build_group_ids(dataset: Dataset) -> Ints:
    """Group encoded rows, so that rows which differ only in spelling count as duplicates."""
    X = dataset.X
    if not sparse.issparse(X):
        encoder = TableEncoder(dataset.kinds).fit_columns(X)
        is_hashed = any(column.is_hashed for column in encoder.columns_)
        X = pd.DataFrame(encoder.hash_rows(X)) if is_hashed else encoder.transform(X)
    return build_split_groups(X, dataset.split_groups)


def _score_levels(
    estimators: dict[str, ThresholdClassifier],
    dataset: Dataset,
    seen: Assessment,
    group_ids: Ints,
    n_folds: int | None,
    seed: int,
) -> LevelScores | None:
    """Test on new levels of a possible entity, and return both tests if they differ clearly."""
    if not (unseen := make_unseen_level_folds(dataset, group_ids, n_folds, seed)):
        return None
    assessment = _cross_validate(estimators, dataset, unseen.folds, unseen.group_ids, seed)
    scores = LevelScores(unseen.column, seen, assessment)
    return scores if scores.differ_clearly else None


def _cross_validate(
    estimators: dict[str, ThresholdClassifier],
    dataset: Dataset,
    folds: list[Fold],
    group_ids: Ints,
    seed: int,
) -> Assessment:
    model = estimators[MODEL]
    noise, rows, classes = _get_fold_noise(model), get_test_indices(folds), model.classes_.tolist()
    if dataset.review:  # the final model's correction depends on the test rows' answers
        noise = model.noise or "none"
    estimators = {role: clone(value).set_params(noise=noise) for role, value in estimators.items()}
    predictions = {
        role: predict_test_folds(estimator, dataset, folds, f"Testing the {role}")
        for role, estimator in estimators.items()
    }
    if encoded := dataset.review and EncodedReview.from_labels(dataset.review, classes, rows):
        predictions = {role: p._replace(y_true=encoded.y_given) for role, p in predictions.items()}
    periods, review = _get_periods(dataset, folds), encoded.evidence if encoded else None
    return Assessment.from_predictions(
        predictions, classes, model.positive, group_ids[rows], seed, periods, noise, review
    )


def _compare_with_given_labels(
    model: ThresholdClassifier,
    dataset: Dataset,
    assessment: Assessment,
    folds: list[Fold],
    group_ids: Ints,
    seed: int,
) -> ReviewComparison | None:
    """Repeat the test without the review's corrections, and score both on the reviewed rows."""
    if not (review := dataset.review) or not review.has_random_sample:
        return None
    X, groups, rows = dataset.X, dataset.split_groups, get_test_indices(folds)
    before = after = assessment.predictions[MODEL]
    if review.n_corrected:
        encoded = EncodedReview.from_labels(review, assessment.classes, np.arange(len(dataset.y)))
        y_given = model.classes_[encoded.y_given]
        with warnings.catch_warnings(action="ignore"):
            noise = _get_fold_noise(clone(model).fit(X, y_given, groups))
        estimator = clone(model).set_params(noise=noise)
        before = predict_out_of_fold(estimator, X, y_given, groups, folds, "Testing without review")
    encoded = EncodedReview.from_labels(review, assessment.classes, rows)
    periods, positive_index = _get_periods(dataset, folds), assessment.positive_index
    return compare_on_review(encoded, after, before, positive_index, group_ids[rows], seed, periods)


def _get_fold_noise(model: ThresholdClassifier) -> str:
    """The folds' probabilities are pooled, so none is corrected unless the final model is."""
    return model.noise if model.noise and model.noise_rate_ else "none"


def _get_periods(dataset: Dataset, folds: list[Fold]) -> Ints | None:
    fold_ids = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
    return None if dataset.times is None else fold_ids
