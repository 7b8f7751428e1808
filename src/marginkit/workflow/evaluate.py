"""Evaluation: the scores of a fitted model on a new labeled table."""

import warnings
from typing import Any

import numpy as np

from marginkit.classifiers.decision_rule import UnmetRequirementWarning
from marginkit.core.dependence import detect_groups
from marginkit.core.formatting import format_count
from marginkit.core.noise import NOISE_TYPES
from marginkit.core.targets import get_default_positive
from marginkit.core.validation import check_choice
from marginkit.core.wrappers import take_rows
from marginkit.metrics.scores import Predictions
from marginkit.runtime.parallel import make_row_blocks
from marginkit.runtime.progress import track_progress
from marginkit.runtime.types import Ints, Table
from marginkit.tables import Reading
from marginkit.workflow.assessment import BASELINE, MODEL, Assessment
from marginkit.workflow.audit import audit_for_report
from marginkit.workflow.batches import BatchReader
from marginkit.workflow.decisions import DecisionOptions, DecisionPolicy
from marginkit.workflow.diagnostics import add_path_to_errors
from marginkit.workflow.drift import make_drift_monitor, report_drift
from marginkit.workflow.evaluation_data import encode_test_labels, load_test_dataset
from marginkit.workflow.metadata import estimate_training_overlap, get_metadata
from marginkit.workflow.outcomes import get_training_scores
from marginkit.workflow.predict import BATCH_SIZE
from marginkit.workflow.results import EvaluationResult
from marginkit.workflow.review.answers import Workbooks
from marginkit.workflow.review.comparison import EncodedReview, compare_on_review
from marginkit.workflow.sources import (
    TableSource,
    get_source_path,
)

_MAX_TRAINING_OVERLAP = 0.05


def evaluate_model(
    model: Any,
    table: TableSource,
    *,
    target: str | None = None,
    group: str | None = None,
    noise: str | None = None,
    reviewed: Workbooks | None = None,
    seed: int = 0,
    audit: bool = True,
    **options: Any,
) -> EvaluationResult:
    """Score a fitted model and its stored baseline, as ``marginkit evaluate`` does.

    Parameters
    ----------
    model : fitted classifier
    table : str, path or pandas.DataFrame
    target, group : str, optional
        The columns of labels and of groups. By default, those used in training.
    noise : str, optional
        The label noise to assume in `table`, as in `estimate_noise`. By default, the model's.
    reviewed : path or list of paths, optional
        Workbooks that `write_review` wrote for `table`, with the reviewer's answers.
    seed : int, default=0
        Fixes the intervals.
    audit : bool, default=True
        Whether to audit the labels too, for the suspect rows that `write_report` shows.
    **options
        The operating point, as in `predict_table`, and how to read a file, as in `read_table`.

    Returns
    -------
    EvaluationResult
        With `drift`, `diagnostics` and `to_dict()`.
    """
    decision_options = DecisionOptions.pop_from(options)
    reader, metadata = BatchReader(model, Reading(**options)), get_metadata(model)
    if not hasattr(model, "predict_proba"):
        raise ValueError(
            f"This {type(model).__name__} has no predict_proba. Wrap it in a ThresholdClassifier."
        )
    if not (target := target or metadata.target):
        raise ValueError("This model does not record its target column. Name it with `target`.")
    noise = noise or getattr(model, "noise", None) or "auto"
    check_choice("`noise`", noise, NOISE_TYPES)
    classes, diagnostics = model.classes_.tolist(), reader.diagnostics
    with diagnostics.capture_warnings():
        policies = {MODEL: (policy := DecisionPolicy(model, decision_options))}
    if metadata.baseline:
        with warnings.catch_warnings(action="ignore", category=UnmetRequirementWarning):
            policies[BASELINE] = DecisionPolicy(metadata.baseline, decision_options)
    with add_path_to_errors(get_source_path(table)):
        dataset = load_test_dataset(reader, table, target, group)
    dataset = dataset.apply_review(reviewed, list(map(str, classes)))
    with add_path_to_errors(dataset.path):
        y_true = encode_test_labels(dataset.y, classes, diagnostics)
        rows = np.flatnonzero(y_true >= 0)
        encoded = (
            EncodedReview.from_labels(dataset.review, classes, rows) if dataset.review else None
        )
        X, y_true, groups = take_rows(rows, dataset.X, y_true, dataset.groups)
        counts = np.bincount(y_true, minlength=len(classes))
        y_true = encoded.y_given if encoded else y_true
        if (overlap := estimate_training_overlap(model, X)) > _MAX_TRAINING_OVERLAP:
            diagnostics.add(
                "training_overlap",
                f"About {overlap:.0%} of these rows are duplicates of training rows. If they are "
                "the same cases, the scores are inflated: evaluate on new rows only.",
                "warning",
            )
        with diagnostics.capture_warnings():
            predictions = {role: _predict_rows(p, X, y_true) for role, p in policies.items()}
        if monitor := make_drift_monitor(model):
            monitor.add_batch(dataset.X)
    drift = report_drift(monitor, diagnostics) if monitor else None
    # Errors that drift causes would be taken for label noise, unless there is other evidence of it.
    is_confounded = noise == "auto" and not encoded and drift is not None and drift["drifted"].any()
    positive = policy.positive if policy.has_rule else get_default_positive(classes, counts)
    group_ids = detect_groups(X, y_true, groups, warn=False).group_ids
    comparison = encoded and compare_on_review(
        encoded, predictions[MODEL], None, classes.index(positive), group_ids, seed
    )
    return EvaluationResult(
        review_comparison=comparison,
        model=model,
        policy=policy,
        drift=drift,
        training_scores=get_training_scores(policy),
        dataset=dataset,
        class_counts=dict(zip(classes, counts.tolist(), strict=True)),
        positive=positive,
        assessment=Assessment.from_predictions(
            predictions,
            classes,
            positive,
            group_ids,
            seed,
            noise="none" if is_confounded else noise,
            review=encoded.evidence if encoded else None,
        ),
        test_description=f"the fitted model, unchanged, on {format_count(len(y_true), 'row')}",
        audit=audit_for_report(dataset, noise) if audit else None,
        diagnostics=diagnostics,
    )


def _predict_rows(policy: DecisionPolicy, X: Table, y_true: Ints) -> Predictions:
    rows, blocks = np.arange(len(y_true)), make_row_blocks(len(y_true), BATCH_SIZE)
    proba = np.concatenate(
        [
            policy.model.predict_proba(*take_rows(rows[block], X))
            for block in track_progress(blocks, "Predicting", len(blocks))
        ]
    )
    if policy.options.top:
        policy.select_top([proba])
    return Predictions(y_true, policy.predict_indices(proba), proba)
