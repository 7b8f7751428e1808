"""The result of a comparison: scores, ranks and tests, as frames, text, CSV and LaTeX."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from marginkit.evaluation.comparison.trials import TrialResult
from marginkit.metrics import significance
from marginkit.runtime.archives import FilePath, atomic_write
from marginkit.tables import format_csv

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


class Comparison:
    """The result of `compare`. Print it for a summary.

    A failed trial (one model on one table) ranks last, and is left out of the pairwise tests. A
    model that failed on every table, or a table on which every model failed, is not ranked.

    Attributes
    ----------
    scores, seconds : DataFrame of shape (n_tables, n_models)
        Means over the folds; NaN where a trial failed. Seconds are those of fitting and scoring.
    folds : DataFrame
        One row per fold: ``table``, ``model``, ``fold``, ``score`` and ``seconds``.
    failures : DataFrame
        One row per failed trial: ``table``, ``model`` and ``reason``.
    ranks : Series
        Mean rank by model, best first.
    """

    def __init__(
        self,
        trials: Mapping[tuple[str, str], TrialResult],
        test_to_train: Mapping[str, float],
        scoring: str,
        alpha: float,
    ) -> None:
        self.scoring, self.alpha, self._test_to_train = scoring, alpha, test_to_train
        records = [
            (table, model, fold, score, seconds)
            for (table, model), trial in trials.items()
            for fold, (score, seconds) in enumerate(zip(trial.scores, trial.seconds, strict=True))
        ]
        self.folds = pd.DataFrame(records, columns=["table", "model", "fold", "score", "seconds"])
        self.folds = self.folds.astype({"score": float, "seconds": float})
        self.failures = pd.DataFrame(
            [(*key, trial.failure) for key, trial in trials.items() if trial.failure],
            columns=["table", "model", "reason"],
        )
        tables, models = (list(dict.fromkeys(names)) for names in zip(*trials, strict=True))
        self.scores, self.seconds = (
            self.folds.pivot_table(column, "table", "model").reindex(index=tables, columns=models)
            for column in ("score", "seconds")
        )
        ranked = self.scores.dropna(how="all").dropna(how="all", axis=1)
        ranks = pd.DataFrame(significance.rank_models(ranked.to_numpy()), columns=ranked.columns)
        self.ranks = ranks.mean().sort_values(kind="stable").rename("rank")
        self._ranked_scores = ranked[self.ranks.index]

    @property
    def n_tables(self) -> int:
        """The number of tables behind the ranks."""
        return len(self._ranked_scores)

    @property
    def test(self) -> str | None:
        """The test behind `p_value`: "friedman", "wilcoxon", "corrected t", or None."""
        if len(self.ranks) < 2:
            return None
        if self.n_tables == 1:
            return "corrected t"
        return "wilcoxon" if len(self.ranks) == 2 else "friedman"

    @cached_property
    def friedman(self) -> significance.Friedman | None:
        """Friedman's test with the Iman-Davenport correction, where it applies."""
        scores = self._ranked_scores.to_numpy()
        return significance.run_friedman_test(scores) if self.test == "friedman" else None

    @cached_property
    def critical_difference(self) -> float | None:
        """Nemenyi's critical difference in mean rank, where Friedman's test applies."""
        sizes = len(self.ranks), self.n_tables
        return self.friedman and significance.critical_difference(*sizes, self.alpha)

    @cached_property
    def nemenyi(self) -> pd.DataFrame | None:
        """Nemenyi's p-value for each pair of models, where Friedman's test applies."""
        scores = self._ranked_scores.to_numpy()
        return self.friedman and self._make_pairwise_frame(significance.run_nemenyi_test(scores))

    @cached_property
    def pairwise(self) -> pd.DataFrame:
        """Holm-corrected p-values: Wilcoxon's over tables, or the corrected t-test's over folds."""
        if self.n_tables != 1:
            p_values = significance.run_wilcoxon_tests(self._ranked_scores.to_numpy())
            return self._make_pairwise_frame(p_values)
        folds = self.folds.pivot(index="fold", columns="model", values="score")[self.ranks.index]
        test_to_train = self._test_to_train[self._ranked_scores.index[0]]
        p_values = significance.run_corrected_t_tests(folds.to_numpy(), test_to_train)
        return self._make_pairwise_frame(p_values)

    @property
    def p_value(self) -> float:
        """The p-value of the null hypothesis that all models perform equally."""
        if self.friedman:
            return self.friedman.p_value
        return float(self.pairwise.to_numpy().min(initial=1.0))

    @property
    def differs(self) -> pd.DataFrame:
        """For each pair, whether both p-values are under `alpha` and the test agrees with ranks."""
        return (self.pairwise < self.alpha) & (self.p_value < self.alpha) & self._agrees_with_ranks

    @cached_property
    def _agrees_with_ranks(self) -> pd.DataFrame:
        """For each pair, whether its test favors the model with the better mean rank."""
        columns, ranks = self._ranked_scores.to_numpy().T, self.ranks.to_numpy()
        sums = [significance.compute_signed_rank_sum(*pair) for pair in product(columns, repeat=2)]
        rank_leads = ranks - ranks[:, None]
        return self._make_pairwise_frame(np.reshape(sums, rank_leads.shape) * rank_leads > 0)

    @property
    def winner(self) -> str | None:
        """The model that is significantly better than every other, if there is one."""
        return self.ranks.index[0] if self.test and not self._get_tied_with_first() else None

    @property
    def verdict(self) -> str:
        """The conclusion, in a sentence or two."""
        if not self.test:
            return "Fewer than two models finished, so there is nothing to test."
        first, tied = self.ranks.index[0], self._get_tied_with_first()
        if not tied:
            return f"{first} is significantly better than every other model."
        is_contradicted = (self.pairwise[first] < self.alpha) & ~self._agrees_with_ranks[first]
        if others := ", ".join(map(str, self.ranks.index[is_contradicted])):
            return (
                f"No clear winner: {first} ranks first, but the test on the tables that both "
                f"finished does not favor it over {others}."
            )
        if len(tied) < len(self.ranks) - 1:
            return f"{first} ranks first, but is not significantly better than {', '.join(tied)}."
        # The smallest p-value that Wilcoxon's test can give, after Holm's correction.
        min_p_value = math.comb(len(self.ranks), 2) * 2.0 ** (1 - self.n_tables)
        lacks_power = self.n_tables > 1 and min_p_value >= self.alpha
        hint = f" {self.n_tables} tables are too few to show one." if lacks_power else ""
        return f"No clear winner: {first} ranks first, with no significant lead.{hint}"

    def summary(self) -> pd.DataFrame:
        """Return one row per model, best first: mean score, rank and seconds, and the failures."""
        columns = {
            "score": self.scores.mean(),
            "rank": self.ranks,
            "p_against_first": self.pairwise.iloc[1:, :1].min(axis=1),
            "seconds": self.seconds.mean(),
            "failed": self.scores.isna().sum(),
        }
        return pd.DataFrame(columns).reindex(self._get_model_order()).rename_axis("model")

    def describe_test(self) -> str:
        """Name the test, and give its result."""
        if self.friedman:
            return (
                f"Friedman test (Iman-Davenport) over {self.n_tables} tables: p = "
                f"{self.p_value:.3g}. Nemenyi's critical difference is "
                f"{self.critical_difference:.2f}. Pairs: Wilcoxon with Holm's correction."
            )
        if self.test == "wilcoxon":
            return f"Wilcoxon signed-rank test over {self.n_tables} tables: p = {self.p_value:.3g}."
        if self.test:
            return f"Corrected resampled t-test, with Holm's correction: p = {self.p_value:.3g}."
        return ""

    def __repr__(self) -> str:
        summary = self.summary().rename(columns={"score": self.scoring})
        lines = [summary.to_string(float_format="{:.3f}".format, na_rep=""), ""]
        lines += [self.verdict, self.describe_test()]
        lines += [f"{f.model} failed on {f.table}: {f.reason}" for f in self.failures.itertuples()]
        return "\n".join(lines).rstrip()

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable values."""

        def convert_frame(frame: pd.DataFrame, orient: str = "index") -> Any:
            return frame.astype(object).where(frame.notna(), None).to_dict(orient)

        return {
            "scoring": self.scoring,
            "verdict": self.verdict,
            "winner": self.winner,
            "test": self.test,
            "p_value": self.p_value,
            "alpha": self.alpha,
            "critical_difference": self.critical_difference,
            "models": convert_frame(self.summary().reset_index(), "records"),
            "scores": convert_frame(self.scores),
            "pairwise": convert_frame(self.pairwise),
            "failures": convert_frame(self.failures, "records"),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return one row per trial."""
        ranks = self._ranked_scores.copy()
        ranks[:] = significance.rank_models(ranks.to_numpy())
        trials = pd.DataFrame({"score": self.scores.stack(), "seconds": self.seconds.stack()})
        trials.insert(1, "std", self.folds.groupby(["table", "model"]).score.std())
        trials.insert(2, "rank", ranks.stack())
        trials["failure"] = self.failures.set_index(["table", "model"]).reason
        return trials.reset_index()

    def to_csv(self, path: FilePath | None = None) -> str:
        """Return CSV with one row per trial, and write it to `path` if one is given."""
        return write_if_requested(format_csv(self.to_frame()), path)

    def to_latex(self, path: FilePath | None = None, digits: int = 3) -> str:
        """Return a booktabs table with each row's best in bold, and write it to `path` if given."""

        def format_row(name: Any, entries: Any) -> str:
            return " & ".join([str(name).translate(_LATEX_ESCAPES), *entries]) + r" \\"

        def format_scores(values: pd.Series, best: float, n_decimals: int) -> list[str]:
            texts = ["--" if np.isnan(value) else f"{value:.{n_decimals}f}" for value in values]
            return [rf"\textbf{{{t}}}" if t == f"{best:.{n_decimals}f}" else t for t in texts]

        models = self._get_model_order()
        rows = self.scores[models].iterrows()
        lines = [
            rf"\begin{{tabular}}{{l{'r' * len(models)}}}",
            r"\toprule",
            format_row("Table", [str(model).translate(_LATEX_ESCAPES) for model in models]),
            r"\midrule",
            *(format_row(name, format_scores(row, row.max(), digits)) for name, row in rows),
            r"\midrule",
            format_row("Mean rank", format_scores(self.ranks.reindex(models), self.ranks.min(), 2)),
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return write_if_requested("\n".join(lines) + "\n", path)

    def _get_model_order(self) -> list[str]:
        return [*self.ranks.index, *self.scores.columns.drop(self.ranks.index)]

    def _get_tied_with_first(self) -> list[str]:
        differs = self.differs.iloc[0, 1:]
        return [str(model) for model in differs.index[~differs]]

    def _make_pairwise_frame(self, values: Any) -> pd.DataFrame:
        return pd.DataFrame(values, index=self.ranks.index, columns=self.ranks.index)


def write_if_requested(text: str, path: FilePath | None) -> str:
    """Write `text` to `path` unless that is None, and return it."""
    if path is not None:
        with atomic_write(path) as file:
            file.write(text.encode())
    return text
