"""Fit the members of `AutoClassifier` to an encoded table, then blend them."""

from itertools import compress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.special import softmax

from marginkit.automl.blending import Blend, fit_blend
from marginkit.automl.knowledge import resolve_knowledge, select_sample_rows
from marginkit.automl.members import PRIMARY_MODEL, Member, make_candidates, reweight_members
from marginkit.automl.recommender import rank_models
from marginkit.automl.registry import make_model
from marginkit.core.labels import Labels
from marginkit.metrics.ranking import compute_mean_auc
from marginkit.runtime.memory import TooLargeError
from marginkit.runtime.parallel import limit_blas_threads
from marginkit.runtime.progress import track_progress
from marginkit.runtime.types import Floats

_MIN_WEIGHT = 0.05  # a lighter member adds more prediction time and file size than accuracy
_MIN_AUC = 0.3  # a member that ranks held-out rows backward would distort the calibration


class FitOptions(NamedTuple):
    knowledge: Any  # a `KnowledgeBase`, its path, or None
    budget: float
    deadline: float  # by `perf_counter`
    seed: int
    n_jobs: int | None


class MemberFit(NamedTuple):
    """A candidate's outcome. `model` and `held_out_proba` are None unless it was fitted."""

    member: Member
    status: str
    model: Any = None
    held_out_proba: Floats | None = None  # (n_rows, n_classes)


class BlendFit(NamedTuple):
    models: dict[str, Any]  # by name, in the order of `blend.weights`
    blend: Blend
    held_out_proba: Floats  # (n_rows, n_classes)
    leaderboard: pd.DataFrame


def fit_members(X: Floats, labels: Labels, groups: Any, options: FitOptions) -> list[MemberFit]:
    """Fit the candidates in order of prior weight, within the budget and the deadline."""
    candidates = make_candidates(len(X), X.shape[1], len(labels.classes))
    members = reweight_members(candidates, _predict_regrets(X, labels, options.knowledge))
    fits, spent, start = [], 0.0, perf_counter()
    for member in track_progress(members, "Fitting the members", len(members)):
        reason, now = member.get_skip_reason(options.budget - spent), perf_counter()
        if spent and not reason and now + (now - start) * member.cost / spent > options.deadline:
            reason = "out of time"
        if reason:
            fits.append(MemberFit(member, reason))
        else:
            fits.append(_fit_member(member, X, labels, groups, options))
            spent += member.cost
    return fits


def blend_members(fits: list[MemberFit], labels: Labels) -> BlendFit:
    """Fit the blend to the members' held-out probabilities, and drop the light members."""
    fitted = [fit for fit in fits if fit.model is not None]
    names = [fit.member.name for fit in fitted]
    proba = np.array([fit.held_out_proba for fit in fitted])
    prior = np.array([fit.member.prior_weight for fit in fitted])
    is_scored = ~np.isnan(proba).any(axis=(0, 2))
    y_encoded, weights = labels.y_encoded[is_scored], labels.sample_weight[is_scored]
    aucs = np.full(len(prior), np.nan)
    if len(np.unique(y_encoded)) > 1:
        aucs = compute_mean_auc(proba[:, is_scored], y_encoded, weights)
    prior[(aucs < _MIN_AUC) & (aucs > 0.5).any()] = 0
    with limit_blas_threads():
        blend = fit_blend(proba[:, is_scored], y_encoded, weights, prior, _MIN_WEIGHT)
    blend = blend._replace(calibration=blend.calibration.apply_class_weights(labels.class_weights))
    results = pd.DataFrame({"weight": blend.weights, "held_out_auc": aucs}, names)
    held_out_proba = softmax(blend.compute_logits(proba), axis=1)
    is_kept = (blend.weights > 0) | np.isin(names, PRIMARY_MODEL)
    models = {fit.member.name: fit.model for fit in compress(fitted, is_kept)}
    blend = blend._replace(weights=blend.weights[is_kept])
    return BlendFit(models, blend, held_out_proba, _make_leaderboard(fits, results))


def _predict_regrets(X: Floats, labels: Labels, knowledge: Any) -> dict[str, float]:
    if knowledge is None:
        return {}
    sample = select_sample_rows(labels.y_encoded)
    ranking = rank_models(X[sample], labels.y_encoded[sample], resolve_knowledge(knowledge))
    return dict(zip(ranking.model, ranking.expected_regret, strict=True))


def _fit_member(
    member: Member, X: Floats, labels: Labels, groups: Any, options: FitOptions
) -> MemberFit:
    model = member.estimator() if member.estimator else make_model(member.model)
    common_params = {"random_state": options.seed, "n_jobs": options.n_jobs}
    model.set_params(**{k: v for k, v in common_params.items() if k in model.get_params()})
    try:
        model.set_params(**member.params).fit(
            X, labels.y_encoded, labels.sample_weight, groups=groups
        )
    except TooLargeError:
        if member.name == PRIMARY_MODEL:
            raise
        return MemberFit(member, "too large for memory")
    proba = vars(model).pop("held_out_proba_")  # it would dominate a large table's model file
    if member.name != PRIMARY_MODEL and np.isnan(proba).all():
        return MemberFit(member, "too few rows to test")
    return MemberFit(member, "fitted", model, proba)


def _make_leaderboard(fits: list[MemberFit], results: pd.DataFrame) -> pd.DataFrame:
    candidates = pd.DataFrame(
        [(m.name, m.prior_weight, m.expected_regret, m.cost, status) for m, status, *_ in fits],
        columns=["model", "prior_weight", "expected_regret", "work", "status"],
    ).set_index("model")
    leaderboard = results.reindex(candidates.index).fillna({"weight": 0}).join(candidates)
    return leaderboard.sort_values("weight", ascending=False, kind="stable").reset_index()
