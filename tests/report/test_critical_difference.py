import io

import pytest
from matplotlib.figure import Figure

from marginkit.evaluation.comparison import Comparison
from marginkit.evaluation.comparison.trials import TrialResult
from marginkit.report import CriticalDifferenceDisplay


def make_comparison(names, n_tables):
    trials = {
        (f"t{table}", name): TrialResult([1 - index / (10 + table)], [0.0])
        for table in range(n_tables)
        for index, name in enumerate(names)
    }
    return Comparison(trials, {}, "roc_auc", 0.05)


def test_bars_follow_the_selected_test_and_names_are_not_parsed_as_math():
    result = make_comparison(["a", r"$\oops$", "c"], n_tables=8)
    assert 1 < result.critical_difference < 2
    display = CriticalDifferenceDisplay.from_comparison(result, ax=Figure().subplots())
    assert [list(bar.get_xdata().round()) for bar in display.bars_] == [[1, 2], [2, 3]]
    display.figure_.savefig(io.BytesIO())
    pairwise = CriticalDifferenceDisplay.from_comparison(
        result, test="pairwise", ax=Figure().subplots()
    )
    assert pairwise.bars_ == []


def test_one_model_raises():
    with pytest.raises(ValueError, match="two models"):
        CriticalDifferenceDisplay.from_comparison(make_comparison(["a"], 3))
