import numpy as np
import pandas as pd
import pytest
import scikit_posthocs
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from marginkit.metrics import significance

seeds = st.integers(0, 2**31)


def make_random_scores(seed, n_blocks=None, levels=None):
    rng = np.random.default_rng(seed)
    shape = n_blocks or rng.integers(6, 30), rng.integers(3, 6)
    scores = rng.normal(np.linspace(0, 1, shape[1]), size=shape)
    return np.round(scores * levels) if levels else scores


@given(seeds, st.sampled_from([None, 2]))
def test_friedman_agrees_with_scipy(seed, levels):
    scores = make_random_scores(seed, levels=levels)
    n, k = scores.shape
    chi_square = stats.friedmanchisquare(*scores.T).statistic
    f_statistic = (n - 1) * chi_square / (n * (k - 1) - chi_square)
    expected = chi_square, f_statistic, stats.f.sf(f_statistic, k - 1, (k - 1) * (n - 1))
    assert_allclose(significance.run_friedman_test(scores), expected, atol=1e-12)


@settings(max_examples=6)
@given(seeds, st.sampled_from([None, 2]))
def test_post_hoc_tests_agree_with_scikit_posthocs(seed, levels):
    scores = make_random_scores(seed, n_blocks=20, levels=levels)
    assert_allclose(
        significance.run_nemenyi_test(scores), scikit_posthocs.posthoc_nemenyi_friedman(scores)
    )
    long = pd.DataFrame(scores).melt()
    expected = scikit_posthocs.posthoc_wilcoxon(long, "value", "variable", p_adjust="holm")
    if levels is None:  # scikit-posthocs drops ties, which we split
        assert_allclose(significance.run_wilcoxon_tests(scores), expected)


def test_critical_difference_is_where_nemenyi_reaches_alpha():
    scores = make_random_scores(0, n_blocks=15)
    means = significance.rank_models(scores).mean(axis=0)
    p_value = significance.run_nemenyi_test(scores)[0, -1]
    difference = significance.critical_difference(scores.shape[1], 15, alpha=p_value)
    assert difference == pytest.approx(abs(means[0] - means[-1]))


def test_corrected_t_test_shrinks_the_paired_one():
    scores = make_random_scores(1, n_blocks=10)[:, :2]
    paired = stats.ttest_rel(*scores.T)
    assert significance.run_corrected_t_tests(scores, 0)[0, 1] == pytest.approx(paired.pvalue)
    expected = 2 * stats.t.sf(abs(paired.statistic) / np.sqrt(1 + 10 / 9), 9)
    assert significance.run_corrected_t_tests(scores, 1 / 9)[0, 1] == pytest.approx(expected)


def test_ties_up_to_rounding_give_p_of_one():
    scores = np.tile([0.3, 0.1 + 0.2, 0.3], (8, 1))
    assert significance.run_friedman_test(scores).p_value == 1
    assert (significance.run_wilcoxon_tests(scores) == 1).all()
    assert (significance.run_corrected_t_tests(scores, 0.25) == 1).all()


def test_identical_rankings_get_the_exact_p_value():
    assert significance.run_friedman_test([[3, 2, 1]] * 2).p_value == pytest.approx(1 / 6)
    assert significance.run_friedman_test([[3, 1, 1]] * 3).p_value == pytest.approx(1 / 9)


def test_cliques_are_the_longest_runs():
    ranks = np.array([1, 1.5, 2.2, 2.4, 5])
    assert significance.find_cliques(np.abs(ranks[:, None] - ranks) > 1) == [(0, 1), (1, 3)]
