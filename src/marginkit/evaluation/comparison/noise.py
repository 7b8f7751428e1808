"""Comparisons under injected label noise."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from marginkit.evaluation.comparison.result import Comparison, write_if_requested
from marginkit.runtime.archives import FilePath
from marginkit.tables import format_csv


class NoiseComparison(Mapping[float, Comparison]):
    """The result of `compare` with `noise_rates`: a `Comparison` for each rate, in ascending order.

    Attributes
    ----------
    scores : DataFrame of shape (n_rates, n_models)
        Means over the tables on which every model finished at every rate. A model that never
        finished is NaN.
    scoring : str
    """

    def __init__(self, comparisons: Mapping[float, Comparison]) -> None:
        self._comparisons = dict(comparisons)
        self.scoring = next(iter(comparisons.values())).scoring
        scores = pd.concat({r: c.scores for r, c in self.items()}, names=["noise_rate", "table"])
        is_complete = scores.dropna(how="all", axis=1).notna().all(axis=1)
        in_all_rates = is_complete.groupby("table").transform("all")
        self.scores = scores.where(in_all_rates, axis=0).groupby("noise_rate").mean()

    def __getitem__(self, rate: float) -> Comparison:
        return self._comparisons[rate]

    def __iter__(self) -> Iterator[float]:
        return iter(self._comparisons)

    def __len__(self) -> int:
        return len(self._comparisons)

    def __repr__(self) -> str:
        return "\n\n".join(f"Noise rate {rate:g}\n{result!r}" for rate, result in self.items())

    def summary(self) -> pd.DataFrame:
        """Return one row per noise rate and model."""
        return pd.concat({r: c.summary() for r, c in self.items()}, names=["noise_rate"])

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable values."""
        results = [{"noise_rate": rate} | result.to_dict() for rate, result in self.items()]
        return {"scoring": self.scoring, "noise_rates": list(self), "results": results}

    def to_csv(self, path: FilePath | None = None) -> str:
        """Return CSV with one row per noise rate and trial, and write it to `path` if given."""
        trials = pd.concat({r: c.to_frame() for r, c in self.items()}, names=["noise_rate"])
        return write_if_requested(format_csv(trials.reset_index(level=0)), path)

    def to_latex(self, path: FilePath | None = None, digits: int = 3) -> str:
        """Return a booktabs table for each noise rate, and write them to `path` if given."""
        tables = (f"Noise rate {r:g}\n\n{c.to_latex(digits=digits)}" for r, c in self.items())
        return write_if_requested("\n".join(tables), path)
