"""The knowledge base: the models' scores on known tables, and each table's meta-features."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length

from marginkit.automl.meta_features import extract_meta_features
from marginkit.automl.registry import KNOWLEDGE_MODELS, make_model
from marginkit.core.labels import encode_labels, validate_labels
from marginkit.core.sampling import sample_systematically
from marginkit.core.splits import FewerFoldsWarning
from marginkit.core.validation import check_choice
from marginkit.runtime.archives import (
    Archive,
    FilePath,
    read_archive,
    translate_corruption_errors,
    write_archive,
)
from marginkit.runtime.types import Array, Floats, Ints, Table
from marginkit.tables import TableEncoder, to_frame
lazy from marginkit.evaluation.comparison import compare

SHIPPED_PATH = Path(__file__).with_name("shipped.knowledge")
_ARCHIVE_KIND, _FORMAT_VERSION = "knowledge base", 1
_N_FOLDS = 3
_MAX_ROWS, _MAX_CLASSES = 2000, 10
_MIN_CLASS_ROWS, _RARE_CLASS_ROWS = 6, 30


class Sample(NamedTuple):
    """The encoded rows of a table on which its meta-features and scores are computed."""

    X: Floats
    y: Ints
    groups: Array | None


@dataclass(frozen=True, eq=False, repr=False)
class KnowledgeBase:
    """The scores of models on known tables, and meta-features from which no row can be recovered.

    Each frame has one row per table, indexed by name. ``a | b`` merges two knowledge bases; for a
    table in both, b's entry takes precedence.

    Attributes
    ----------
    tables : DataFrame
        ``family`` (tables of one family share a source) and ``credit``.
    summaries : DataFrame
        The meta-features.
    scores : DataFrame
        Cross-validated ROC AUC x 100, one column per model. NaN where the model was not scored.

    Examples
    --------
    >>> base = KnowledgeBase.default()
    >>> "iris" in base.tables.index, "iris" in base.without("iris").tables.index
    (True, False)
    """

    tables: pd.DataFrame
    summaries: pd.DataFrame
    scores: pd.DataFrame

    @classmethod
    def default(cls) -> KnowledgeBase:
        """Return the knowledge base that ships with marginkit."""
        return cls(*(frame.copy() for frame in _load_shipped()._get_frames()))

    @classmethod
    def from_tables(
        cls,
        tables: Mapping[str, tuple[Any, ...]] | Iterable[tuple[str, tuple[Any, ...]]],
        *,
        models: Sequence[str] | Mapping[str, Any] | None = None,
        families: Mapping[str, str] | None = None,
        credits: Mapping[str, str] | None = None,
        **options: Any,
    ) -> KnowledgeBase:
        """Score models on raw tables, in 3 folds of at most about 2,000 rows and 10 classes.

        A model that fails on a table gets that table's worst score, and a table too small to test
        is left out; both give a warning.

        Parameters
        ----------
        tables : dict of (X, y) or (X, y, groups) by name, or an iterable of such a dict's items
        models : list of names, or dict of estimators by name, optional
            By default, every registered model except "auto".
        families, credits : dict by table name, optional
            By default each table is a family of its own.
        **options
            `timeout`, `checkpoint`, `n_jobs` and `random_state`, for `compare`.
        """
        samples = {}
        for name, table in tables.items() if isinstance(tables, Mapping) else tables:
            try:
                samples[name] = _check_class_sizes(encode_sample(*table))
            except ValueError as error:
                warnings.warn(f"The table {name!r} is left out. {error}", stacklevel=2)
        if not samples:
            raise ValueError("tables has 0 usable tables; at least 1 is needed. See the warnings.")
        scores = impute_failed_scores(score_models(models or KNOWLEDGE_MODELS, samples, **options))
        metadata = {
            "family": [(families or {}).get(name, name) for name in scores.index],
            "credit": [(credits or {}).get(name, "") for name in scores.index],
        }
        summaries = [
            extract_meta_features(samples[name].X, samples[name].y) for name in scores.index
        ]
        return cls(*(pd.DataFrame(data, scores.index) for data in (metadata, summaries, scores)))

    def without(self, *families: str) -> KnowledgeBase:
        """Return a copy without the tables of these families. An unknown family gives a warning."""
        if unknown := sorted(set(families) - set(self.tables.family)):
            message = (
                f"Unknown families {unknown} are ignored. tables.family lists the valid names."
            )
            warnings.warn(message, stacklevel=2)
        keep = ~self.tables.family.isin(families)
        return KnowledgeBase(*(frame[keep] for frame in self._get_frames()))

    def __or__(self, other: KnowledgeBase) -> KnowledgeBase:
        keep = ~self.tables.index.isin(other.tables.index)
        pairs = zip(self._get_frames(), other._get_frames(), strict=True)
        return KnowledgeBase(*(pd.concat([left[keep], right]) for left, right in pairs))

    def save(self, path: FilePath) -> None:
        """Write the knowledge base to `path` atomically."""
        content = {
            field.name: frame.astype(object).where(frame.notna(), None).to_dict("split")
            for field, frame in zip(fields(self), self._get_frames(), strict=True)
        }
        write_archive(path, _ARCHIVE_KIND, _FORMAT_VERSION, Archive(content, {}))

    @classmethod
    def load(cls, path: FilePath) -> KnowledgeBase:
        """Read a file that `save` or ``marginkit knowledge`` wrote."""
        content = read_archive(path, _ARCHIVE_KIND, _FORMAT_VERSION).content
        with translate_corruption_errors(path, TypeError):
            tables, *numeric = (
                pd.DataFrame(**content[field.name]).rename_axis("table") for field in fields(cls)
            )
            return cls(tables, *(frame.astype(float).loc[tables.index] for frame in numeric))

    def __len__(self) -> int:
        return len(self.tables)

    def __repr__(self) -> str:
        n_families, n_models = self.tables.family.nunique(), self.scores.shape[1]
        return f"<KnowledgeBase: {len(self)} tables, {n_families} families, {n_models} models>"

    def _get_frames(self) -> tuple[pd.DataFrame, ...]:
        return self.tables, self.summaries, self.scores


@cache
def _load_shipped() -> KnowledgeBase:
    return KnowledgeBase.load(SHIPPED_PATH)


def resolve_knowledge(knowledge: KnowledgeBase | FilePath | None) -> KnowledgeBase:
    """Return the knowledge base that `knowledge` refers to. The caller must not modify it."""
    if isinstance(knowledge, str | PathLike):
        knowledge = KnowledgeBase.load(knowledge)
    if knowledge is None:
        return _load_shipped()
    if not isinstance(knowledge, KnowledgeBase):
        raise ValueError(f"knowledge must be a KnowledgeBase, a path or None, not {knowledge!r}.")
    if not len(knowledge):
        raise ValueError("knowledge has 0 tables; at least 1 is needed. Exclude fewer families.")
    return knowledge


def score_models(
    models: Sequence[str] | Mapping[str, Any], samples: Mapping[str, Sample], **options: Any
) -> pd.DataFrame:
    """Return the cross-validated ROC AUC x 100 by table and model; NaN and a warning on failure."""
    if not isinstance(models, Mapping):
        for name in models:
            check_choice("models", name, KNOWLEDGE_MODELS)
        models = {name: make_model(name) for name in models}
    tables = {name: (sample.X, sample.y) for name, sample in samples.items()}
    groups = {name: sample.groups for name, sample in samples.items()}
    with warnings.catch_warnings(action="ignore", category=FewerFoldsWarning):
        result = compare(models, tables, cv=_N_FOLDS, groups=groups, **options)
    for table, model, reason in result.failures.to_numpy():
        warnings.warn(f"{model} failed on {table!r}: {reason}", stacklevel=3)
    if result.scores.isna().all(axis=None):
        raise ValueError(f"Every model failed. The first error: {result.failures.reason[0]}")
    return (100 * result.scores.dropna(how="all")).round(3).rename_axis(columns=None)


def impute_failed_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Replace each NaN with the worst score on its table."""
    return scores.where(scores.notna(), scores.min(axis=1), axis=0)


def encode_sample(X: Table, y: Any, groups: Any = None) -> Sample:
    """Sample and encode a raw table."""
    frame = to_frame(X)[0]
    check_consistent_length(frame, y, groups)
    y_encoded = encode_labels(validate_labels(y).ravel()).y_encoded
    rows = select_sample_rows(y_encoded)
    encoded = np.asarray(TableEncoder().fit_transform(frame.iloc[rows]))
    return Sample(encoded, y_encoded[rows], None if groups is None else np.asarray(groups)[rows])


def select_sample_rows(y_encoded: Ints) -> Ints:
    """Return a stratified sample of the largest classes, with a minimum size per class."""
    counts = np.bincount(y_encoded)
    classes = np.argsort(-counts, kind="stable")[:_MAX_CLASSES]
    if counts[classes[1]] >= _MIN_CLASS_ROWS:
        classes = classes[counts[classes] >= _MIN_CLASS_ROWS]
    rows = np.flatnonzero(np.isin(y_encoded, classes))
    order = np.random.default_rng(0).permutation(len(rows))
    return np.sort(rows[sample_systematically(y_encoded[rows], order, _MAX_ROWS, _RARE_CLASS_ROWS)])


def _check_class_sizes(sample: Sample) -> Sample:
    if (size := np.sort(np.bincount(sample.y))[-2]) < _MIN_CLASS_ROWS:
        raise ValueError(f"Its second-largest class needs {_MIN_CLASS_ROWS} rows, not {size}.")
    return sample
