"""The recommender, leaving out one family of tables at a time, and its knowledge base."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from benchmarks import harness, protocol
from benchmarks.peers import pymfe
from marginkit import KnowledgeBase, geometry_distance, geometry_feature
from marginkit.automl.knowledge import (
    SHIPPED_PATH,
    encode_sample,
    impute_failed_scores,
    score_models,
)
from marginkit.automl.regret import compute_regrets, predict_regrets
from marginkit.metrics import significance as statistics
from marginkit.report import CriticalDifferenceDisplay

CHECKPOINT_DIRECTORY = Path("build/knowledge-checkpoint")
N_MATCHED = 8


def run(data: Path) -> None:
    measure_regret(data)
    plot_ranks(data)


def build(data: Path, checkpoint: Path = CHECKPOINT_DIRECTORY) -> None:
    """Rebuild the shipped knowledge base. Empty the checkpoint directory after changing a model."""
    index = pd.read_csv(data / "index.csv", index_col="name")
    KnowledgeBase.from_tables(
        ((name, protocol.load_full_table(name, data)) for name in index.index),
        families=index.family.to_dict(),
        credits=index.origin.to_dict(),
        checkpoint=checkpoint,
    ).save(SHIPPED_PATH)


def rescore(data: Path) -> None:
    """Recompute the shipped scores of the models in the environment variable MODELS."""
    knowledge, models = KnowledgeBase.default(), os.environ["MODELS"].split(",")
    samples = {
        name: encode_sample(*protocol.load_full_table(name, data))
        for name in knowledge.tables.index
    }
    new_scores = score_models(models, samples, checkpoint=CHECKPOINT_DIRECTORY, n_jobs=-1)
    replace(knowledge, scores=impute_failed_scores(knowledge.scores.assign(**new_scores))).save(
        SHIPPED_PATH
    )


def measure_regret(data: Path) -> None:
    """The regret of the first recommendation; a family's tables count as one."""
    knowledge = KnowledgeBase.default()
    families, regrets = knowledge.tables.family, compute_regrets(knowledge.scores)
    samples = [_load_sample(name, data) for name in families.index]
    other_features = (
        pd.DataFrame([pymfe.extract_meta_features(*sample) for sample in samples])
        .rank(pct=True)
        .fillna(0.5)
    )
    summaries, features = (
        knowledge.summaries.to_numpy(),
        [geometry_feature(*sample) for sample in samples],
    )
    profiles = np.array([feature.profile for feature in features])
    descriptions = {
        "by pymfe's meta-features": (
            _match_variance(summaries, other_features.to_numpy()),
            cdist(other_features, other_features),
        ),
        "by the full geometry distance": (
            _match_variance(summaries, profiles),
            _compute_geometry_distances(features, cdist(profiles, profiles), families.to_numpy()),
        ),
        "by the summary (`recommend`)": (summaries, cdist(summaries, summaries)),
    }
    by_table = pd.DataFrame(regrets, families.index)
    by_family = by_table.groupby(families).mean()
    best_on_average = [by_family.drop(family).mean().idxmin() for family in families]
    method_regrets = {
        "at random": by_table.mean(axis=1),
        "best on average": _select_regrets(regrets, best_on_average),
    }
    for name, description in descriptions.items():
        method_regrets[name] = _select_regrets(
            regrets, predict_best_models(*description, regrets, families.to_numpy())
        )
    method_regrets = pd.DataFrame(method_regrets, families.index).groupby(families).mean()
    tuning = method_regrets.index.isin(families[protocol.get_tuning_tables(data)])
    differences = method_regrets.sub(method_regrets["best on average"], axis=0)
    table = {
        f"All {len(method_regrets)} families": method_regrets.mean(),
        "Against best on average": differences.mean(),
        "Its standard error": differences.sem(),
        f"{tuning.sum()} tuning families": method_regrets[tuning].mean(),
        f"{(~tuning).sum()} others": method_regrets[~tuning].mean(),
    }
    harness.publish_table(
        "recommender-regret", pd.DataFrame(table).reset_index(names="Model chosen")
    )


def plot_ranks(data: Path) -> None:
    """Draw the ranks of the knowledge base's models."""
    knowledge = KnowledgeBase.default()
    scores = knowledge.scores.groupby(knowledge.tables.family).mean()
    ranks = pd.Series(statistics.rank_models(scores).mean(axis=0), scores.columns).sort_values()
    critical_difference = statistics.critical_difference(len(ranks), len(scores))
    differs = np.abs(np.subtract.outer(*[ranks.to_numpy()] * 2)) > critical_difference
    caption = f"Mean rank over {len(scores)} families of tables."
    display = CriticalDifferenceDisplay(ranks, differs, critical_difference, caption).plot()
    display.figure_.savefig(harness.DOCS / "images" / "critical-difference.png", dpi=100)


def predict_best_models(summaries, distances, regrets, families):
    """For each table, the model with the lowest predicted regret without the table's family."""
    others = families[:, None] != families
    return [
        predict_regrets(
            summaries[mask] - summary, row[mask], regrets[mask], families[mask]
        ).regrets.argmin()
        for summary, row, mask in zip(summaries, distances, others, strict=True)
    ]


def _load_sample(name, data):
    sample = encode_sample(*protocol.load_full_table(name, data))
    return sample.X, sample.y


def _select_regrets(regrets, choices):
    return regrets[np.arange(len(regrets)), choices]


def _match_variance(summaries, other_features):
    """Scale other features to the total variance for which the ridge penalty was tuned."""
    return other_features * np.sqrt(summaries.var(axis=0).sum() / other_features.var(axis=0).sum())


def _compute_geometry_distances(features, by_profile, families):
    """Align each table with its nearest by profile; the others get the maximum alignment cost."""
    distances = np.sqrt(by_profile**2 + 0.02)
    for feature, family, row in zip(features, families, distances, strict=True):
        for other in np.where(families == family, np.inf, row).argsort()[:N_MATCHED]:
            row[other] = geometry_distance(feature, features[other])
    return distances
