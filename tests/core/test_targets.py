import numpy as np
import pandas as pd
import pytest

from marginkit.core.targets import check_target
from marginkit.inspection.leakage import find_leaky_columns


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.arange(400) / 7, "looks continuous"),
        (np.arange(4000) % 40 / 8, "looks continuous"),
        (["a"] * 50, "only one value, 'a'"),
        ([f"name {n}" for n in range(50)], "few of them repeat"),
        ([f"c{n % 201}" for n in range(4020)], "the limit is 200 classes"),
    ],
)
def test_an_invalid_target_raises_with_the_reason(values, message):
    with pytest.raises(ValueError, match=message):
        check_target(pd.Series(values, name="y"))


@pytest.mark.parametrize("values", [np.arange(99) % 3 / 2, np.arange(2600) % 26, list("aabc")])
def test_ordinal_values_and_many_classes_are_accepted(values):
    assert check_target(pd.Series(values, name="y")) is None


def test_only_columns_that_nearly_determine_the_label_are_leaky():
    rng = np.random.default_rng(0)
    y_encoded = (rng.random(1000) < 0.1).astype(int)
    is_flipped = rng.random(1000) < 0.002
    X = pd.DataFrame(
        {
            "strong": 2.5 * y_encoded + rng.normal(size=1000),
            "row": np.arange(1000),
            "ticket": [f"t{n}" for n in rng.integers(700, size=1000)],
            "status": np.where(y_encoded ^ is_flipped, "closed", "open"),
            "refund": np.where(y_encoded, rng.random(1000), np.nan),
        }
    )
    assert find_leaky_columns(X, y_encoded, np.arange(1000)) == ["status", "refund"]


def test_a_word_that_names_the_outcome_is_leaky():
    rng = np.random.default_rng(0)
    y_encoded = rng.integers(2, size=300)
    calls = [f"call {number} about the bill" for number in rng.permutation(300)]
    X = pd.DataFrame({"topic": calls, "note": calls + np.where(y_encoded, ", cancelled", "")})
    assert find_leaky_columns(X, y_encoded, np.arange(300)) == ["note"]
