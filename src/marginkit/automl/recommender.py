"""Rank models for a new table by their scores on the most similar known tables."""

from typing import Any

import numpy as np
import pandas as pd

from marginkit.automl.knowledge import KnowledgeBase, encode_sample, resolve_knowledge
from marginkit.automl.meta_features import extract_meta_features
from marginkit.automl.registry import MODEL_SPECS, SAVEABLE_MODELS
from marginkit.automl.regret import compute_regrets, predict_regrets
from marginkit.runtime.types import Floats, Ints, Table

_N_SIMILAR_TABLES = 5


def recommend(X: Table, y: Any, knowledge: KnowledgeBase | None = None) -> pd.DataFrame:
    """Rank models by the regret that they had on the nearest known tables. None is fitted.

    Parameters
    ----------
    X : frame or array of shape (n_rows, n_columns)
        A raw table: it goes through `TableEncoder`.
    y : array of shape (n_rows,)
    knowledge : KnowledgeBase or path, optional
        By default, the one that ships with marginkit.

    Returns
    -------
    DataFrame
        One row per model, best first. ``expected_regret`` is the ROC AUC x 100 that it is expected
        to lose to the best model. ``contender`` is true unless it is significantly worse than the
        first. ``similar_tables`` lists the nearest tables on which it was scored, and ``best_on``
        those that it won. ``attrs["winner"]`` is None without a clear winner. ``attrs["verdict"]``
        is a summary, which names an alternative if `save` cannot write the first model.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> ranking = recommend(*load_wine(return_X_y=True))
    >>> list(ranking.columns)
    ['model', 'expected_regret', 'contender', 'similar_tables', 'best_on']
    >>> ranking.similar_tables[0][0]
    'wine'
    """
    sample = encode_sample(X, y)
    return rank_models(sample.X, sample.y, resolve_knowledge(knowledge))


def rank_models(X: Floats, y_encoded: Ints, knowledge: KnowledgeBase) -> pd.DataFrame:
    """Return the ranking of `recommend` for an encoded sample of a table."""
    features = extract_meta_features(X, y_encoded)
    if (names := list(knowledge.summaries)) != list(features):
        raise ValueError(f"knowledge has meta-features {names}, not {list(features)}. Rebuild it.")
    offsets = knowledge.summaries.to_numpy() - list(features.values())
    distances = np.linalg.norm(offsets, axis=1)
    scores = knowledge.scores.dropna(how="all", axis=1)
    regrets = compute_regrets(scores)
    expected = predict_regrets(offsets, distances, regrets, knowledge.tables.family.to_numpy())
    order = np.argsort(distances, kind="stable")
    tables, regrets = scores.index.to_numpy()[order], regrets[order]
    nearest = [np.flatnonzero(~np.isnan(column))[:_N_SIMILAR_TABLES] for column in regrets.T]
    columns = {
        "model": scores.columns,
        "expected_regret": expected.regrets,
        "contender": expected.is_contender,
        "similar_tables": [tables[rows].tolist() for rows in nearest],
        "best_on": [
            tables[rows[regrets[rows, model] == 0]].tolist() for model, rows in enumerate(nearest)
        ],
    }
    ranking = pd.DataFrame(columns).sort_values("expected_regret", kind="stable", ignore_index=True)
    first, *tied = ranking.model[ranking.contender]
    verdict = f"{first} did clearly best on similar tables."
    if tied:
        verdict = f"No clear winner: {first} ranks first, but {', '.join(tied)} may do as well."
    if first in MODEL_SPECS and first not in SAVEABLE_MODELS:
        saveable = next((name for name in ranking.model if name in SAVEABLE_MODELS), "auto")
        verdict += f" {first} is scikit-learn's, so marginkit cannot save it: fit {saveable}."
    ranking.attrs = {"winner": None if tied else first, "verdict": verdict}
    return ranking
