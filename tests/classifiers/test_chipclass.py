import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marginkit import ChipClassifier, GabrielFilter
from marginkit.classifiers.chipclass.classifier import NoVoteWarning
from tests.reference import (
    GENERATORS,
    compute_reference_keep_mask,
    compute_reference_proba,
    compute_reference_quality,
    find_reference_support_edges,
    labeled_tables,
)

GATINGS = ["tanh", "exp"]
# Far from the origin, the reference's own rounding is magnified by the exponentials.
WELL_CONDITIONED = [name for name in GENERATORS if name not in ("far clusters", "heavy tails")]
factors = st.lists(st.sampled_from([0, 0.5, 1, 1.3, 5]), min_size=3, max_size=3)


def make_column(*values):
    return np.array(values, dtype=float)[:, None]


@settings(max_examples=60)
@given(table=labeled_tables(), h=factors, sigma=st.sampled_from([None, 0.5, 3.0]))
def test_filter_matches_reference(table, h, sigma):
    X, y = table
    h = {label: h[label] for label in np.unique(y)}
    fitted, quality = GabrielFilter(h, sigma).fit(X, y), compute_reference_quality(X, y, sigma)
    np.testing.assert_allclose(fitted.quality_, quality, atol=1e-7)
    means = [factor * quality[y == label].mean() for label, factor in h.items()]
    np.testing.assert_allclose(fitted.thresholds_, means, atol=1e-7)
    np.testing.assert_array_equal(
        fitted.sample_indices_, np.flatnonzero(compute_reference_keep_mask(X, y, h, sigma))
    )


@pytest.mark.filterwarnings("ignore:No support edge")
@settings(max_examples=80)
@given(
    table=labeled_tables(distributions=WELL_CONDITIONED),
    h=factors,
    gating=st.sampled_from(GATINGS),
)
def test_probabilities_match_reference(table, h, gating):
    X, y = table
    h = {label: h[label] for label in np.unique(y)}
    model, keep_mask = (
        ChipClassifier(h, gating=gating).fit(X, y),
        compute_reference_keep_mask(X, y, h),
    )
    queries = X + np.random.default_rng(0).normal(size=X.shape) * 0.3
    queries = np.vstack([queries, X]) if gating == "tanh" else queries
    expected = compute_reference_proba(X, y, keep_mask, queries, gating)
    np.testing.assert_allclose(model.predict_proba(queries), expected, atol=1e-6)
    first, second = find_reference_support_edges(X[keep_mask], y[keep_mask])
    lengths = np.linalg.norm(X[keep_mask][first] - X[keep_mask][second], axis=1)
    assert model.margin_ == pytest.approx(lengths.mean() / 2)
    rows = np.flatnonzero(keep_mask)
    first_duplicate = [np.flatnonzero((X[row] == X).all(axis=1) & (y == y[row]))[0] for row in rows]
    pairs = {
        tuple(sorted((first_duplicate[i], first_duplicate[j])))
        for i, j in zip(first, second, strict=True)
    }
    assert sorted(map(tuple, model.support_edges_)) == sorted(pairs)


@pytest.mark.parametrize("gating", GATINGS)
@pytest.mark.parametrize(("low", "high", "middle"), [(-1, 1, 0), (0.1, 0.3, 0.2)])
def test_the_midpoint_is_a_tie(gating, low, high, middle):
    for X, y in (make_column(low, high), [0, 1]), (make_column(high, low), [1, 0]):
        assert ChipClassifier(gating=gating).fit(X, y).predict_proba([[middle]])[0, 1] == 0.5


def test_under_exp_gating_the_edges_through_a_query_take_all_the_weight():
    model = ChipClassifier(h=0, gating="exp").fit(make_column(0, 2, 2.1, 2.2), [0, 1, 1, 2])
    np.testing.assert_allclose(model.predict_proba([[1]]), [[0.5, 0.5, 0]], atol=1e-12)


def test_class_priors_are_predicted_without_voting_edges():
    with pytest.warns(NoVoteWarning):
        model = ChipClassifier(h=0).fit(make_column(1, 1, 1), [0, 1, 0])
    np.testing.assert_allclose(model.predict_proba(make_column(0, 5)), [[2 / 3, 1 / 3]] * 2)


@pytest.mark.filterwarnings("ignore:No support edge")
@pytest.mark.parametrize("gating", GATINGS)
def test_conflicting_duplicates_and_distant_queries_give_finite_scores(gating):
    model = ChipClassifier(gating=gating).fit(make_column(0, 1, 1, 2), [0, 1, 0, 0])
    assert np.isfinite(model.decision_function(make_column(0, 1, 1.5, 1e6, -1e300))).all()


@pytest.mark.parametrize("gating", GATINGS)
@pytest.mark.parametrize("scale", [1e-150, 1e5, 1e150])
def test_unscaled_columns_neither_underflow_nor_overflow(gating, scale):
    model = ChipClassifier(h=0, gating=gating).fit(make_column(0, 1, 3, 4) * scale, [0, 0, 1, 1])
    assert model.predict(make_column(-9, 1.9, 2.1, 30) * scale).tolist() == [0, 0, 1, 1]


def test_filter_ignores_order_of_duplicates():
    X, y = make_column(1, 2, 2, 2, 2, 3, 4), np.array([0, 0, 1, 0, 0, 0, 1])
    forward = GabrielFilter().fit(X, y).sample_indices_
    backward = GabrielFilter().fit(X[::-1], y[::-1]).sample_indices_
    assert forward.tolist() == sorted(6 - backward)


def test_no_class_is_emptied():
    y = np.isin(np.arange(20), [3, 15]).astype(int)
    assert np.bincount(GabrielFilter(h=2).fit_resample(make_column(*range(20)), y)[1]).tolist() == [
        14,
        2,
    ]


def test_filter_preserves_frame_index():
    X = pd.DataFrame({"x": np.arange(12.0)}, index=list("abcdefghijkl"))
    y = pd.Series(list("nnynnnyyyyyy"), index=X.index)
    X_kept, y_kept = GabrielFilter(h=0.5).fit_resample(X, y)
    assert X_kept.index.equals(y_kept.index)
    assert X.index.difference(X_kept.index).tolist() == ["c"]


def test_higher_majority_h_moves_boundary_toward_majority():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], [400, 80])
    X = rng.normal(size=(480, 2)) + np.outer(y, [2, 0])
    queries = rng.normal(size=(2000, 2)) * 1.5 + [1, 0]
    minority_areas = [
        ChipClassifier({0: h, 1: 0.5}).fit(X, y).predict(queries).mean() for h in (0, 0.7, 1.1)
    ]
    assert np.all(np.diff(minority_areas) > 0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"h": -1}, "h must be finite"),
        ({"h": {"typo": 1}}, r"h names \['typo'\]"),
        ({"sigma": 0}, "sigma must be a number above 0"),
        ({"gating": "soft"}, "gating must be one of"),
    ],
)
def test_invalid_parameters_raise(options, message):
    with pytest.raises(ValueError, match=message):
        ChipClassifier(**options).fit(make_column(0, 1), [0, 1])
