import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.datasets import load_wine, make_circles, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier

from marginkit import KnowledgeBase, recommend
from marginkit.automl.knowledge import SHIPPED_PATH
from marginkit.automl.registry import KNOWLEDGE_MODELS, MODEL_SPECS, SAVEABLE_MODELS, make_model
from marginkit.automl.regret import compute_regrets, predict_regrets


def make_rings(seed):
    return make_circles(150, noise=0.1, factor=0.5, random_state=seed)


def make_linear(seed):
    X = np.random.default_rng(seed).normal(size=(150, 20))
    return X, X.sum(axis=1) > 0


@pytest.fixture(scope="module")
def knowledge():
    tables = {
        f"{make_table.__name__} {seed}": make_table(seed)
        for make_table in (make_rings, make_linear)
        for seed in range(20)
    }
    models = {"linear": LogisticRegression(), "knn": KNeighborsClassifier()}
    return KnowledgeBase.from_tables(tables, models=models)


@pytest.mark.parametrize(("make_table", "best"), [(make_rings, "knn"), (make_linear, "linear")])
def test_best_model_on_similar_tables_ranks_first(knowledge, make_table, best):
    ranking = recommend(*make_table(99), knowledge)
    assert ranking.model[0] == best
    assert all(name.startswith(make_table.__name__) for name in ranking.similar_tables[0])
    assert ranking.best_on.tolist() == [ranking.similar_tables[0], []]


def test_winner_requires_a_significant_difference(knowledge):
    assert recommend(*make_rings(99), knowledge).attrs["winner"] == "knn"
    noise = knowledge.scores.assign(linear=90.0, knn=90 + np.resize([1.0, -1.0], len(knowledge)))
    ranking = recommend(
        *make_rings(99), KnowledgeBase(knowledge.tables, knowledge.summaries, noise)
    )
    assert ranking.contender.all()
    assert ranking.attrs["winner"] is None
    assert ranking.attrs["verdict"].startswith("No clear winner")
    single_table = knowledge.without(*knowledge.tables.family[1:])
    assert recommend(*make_rings(99), single_table).attrs["winner"] is None


def test_a_family_counts_once_however_many_tables_it_has():
    regrets = np.array([[0.0, 1.0], [3.0, 0.0], [2.0, 0.0]])
    once = predict_regrets(np.zeros((3, 1)), np.arange(3.0), regrets, np.array(list("abc")))
    rows = [0] * 50 + [1, 2]
    duplicated = predict_regrets(
        np.zeros((52, 1)), np.array(rows), regrets[rows], np.array(list("abc"))[rows]
    )
    assert_allclose(duplicated.regrets, once.regrets, rtol=0.1)


def test_regret_accounts_for_missing_scores():
    scores = pd.DataFrame({"good": [90, 80, np.nan], "poor": [80.0, 70, 60]})
    assert_allclose(compute_regrets(scores), [[0, 10], [0, 10], [np.nan, 10]], atol=1e-3)


def test_order_of_rows_and_names_of_classes_do_not_matter():
    X, y = make_classification(900, 8, n_informative=5, n_classes=3, random_state=0)
    renamed = np.array(["z", "a", "m"])[y]
    assert_frame_equal(recommend(X, y), recommend(X[::-1], renamed[::-1]))


@pytest.mark.parametrize(
    "X",
    [
        np.ones((40, 2)),
        np.random.default_rng(0).normal(size=(40, 500)),
        np.arange(40)[:, None] % 3,
        pd.DataFrame({"town": ["Oslo", "Rome", None, "Bern"] * 10, "empty": np.nan}),
    ],
)
@pytest.mark.parametrize("y", [np.arange(40) % 2, np.arange(40) < 2, np.arange(40) % 13])
def test_degenerate_tables_get_a_finite_ranking(X, y):
    ranking = recommend(X, y)
    assert np.isfinite(ranking.expected_regret).all()
    assert ranking.expected_regret.is_monotonic_increasing


def test_the_shipped_base_is_small_complete_and_holds_no_rows():
    shipped = KnowledgeBase.default()
    assert SHIPPED_PATH.stat().st_size < 2e6
    assert shipped.tables.family.nunique() >= 100
    assert list(shipped.scores) == list(KNOWLEDGE_MODELS)
    assert shipped.scores.notna().all(axis=None)
    assert shipped.summaries.shape[1] < 20
    rebuilt = KnowledgeBase.from_tables(
        {"wine": load_wine(return_X_y=True)}, models=["naive-bayes"]
    )
    assert np.linalg.norm(rebuilt.summaries.loc["wine"] - shipped.summaries.loc["wine"]) < 0.5


def test_without_removes_a_family_from_a_copy():
    subset = KnowledgeBase.default().without("wine")
    subset.scores.iloc[:] = 0
    X, y = load_wine(return_X_y=True)
    assert "wine" not in recommend(X, y, subset).similar_tables[0]
    assert recommend(X, y).similar_tables[0][0] == "wine"
    assert KnowledgeBase.default().scores.min(axis=None) > 0


def test_merged_knowledge_base_round_trips(knowledge, tmp_path):
    merged = KnowledgeBase.default() | knowledge
    merged.save(tmp_path / "merged")
    loaded = KnowledgeBase.load(tmp_path / "merged")
    assert_frame_equal(loaded.scores, merged.scores)
    assert_frame_equal(
        recommend(*make_rings(0), tmp_path / "merged"), recommend(*make_rings(0), merged)
    )
    (tmp_path / "truncated").write_bytes((tmp_path / "merged").read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"damaged|corrupt"):
        KnowledgeBase.load(tmp_path / "truncated")


def test_failed_model_warns_and_gets_the_worst_score():
    tables = {"rings": make_rings(0), "tiny": ([[0], [1]], [0, 1])}
    models = {
        "knn": KNeighborsClassifier(),
        "linear": LogisticRegression(),
        "failing": MultinomialNB(),
    }
    with pytest.warns(UserWarning, match="'tiny' is left out|failing failed on 'rings'") as records:
        scores = KnowledgeBase.from_tables(tables, models=models).scores
    assert len(records) == 2
    assert scores.failing["rings"] == scores.linear["rings"] < scores.knn["rings"]


@pytest.mark.parametrize(
    ("models", "advice"),
    [(["knn", "naive-bayes", "svm"], "fit svm."), (["knn"], "fit auto."), (["svm", "knn"], "")],
)
def test_verdict_names_a_saveable_alternative(knowledge, models, advice):
    scores = pd.DataFrame(dict(zip(models, [90.0, 80, 70], strict=False)), knowledge.scores.index)
    ranking = recommend(
        *make_rings(0), KnowledgeBase(knowledge.tables, knowledge.summaries, scores)
    )
    assert ranking.attrs["verdict"].partition("cannot save it: ")[2] == advice


def test_knowledge_base_does_not_score_auto():
    with pytest.raises(ValueError, match="not 'auto'"):
        KnowledgeBase.from_tables({"rings": make_rings(0)}, models=["auto"])


def test_format_1_knowledge_file_gives_a_ranking():
    path = Path(__file__).parents[1] / "fixtures" / "format_1" / "orders.knowledge"
    assert set(recommend(*make_rings(0), path).model) == set(KnowledgeBase.load(path).scores)


def test_saveable_models_are_the_marginkit_estimators():
    modules = {name: type(make_model(name)).__module__ for name in MODEL_SPECS}
    assert set(SAVEABLE_MODELS) == {name for name in modules if "marginkit" in modules[name]}


def test_registry_imports_without_numpy():
    code = "import sys, marginkit.automl.registry; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_invalid_input_raises(knowledge):
    with pytest.raises(ValueError, match="must be a KnowledgeBase"):
        recommend(*make_rings(0), knowledge=3)
    with pytest.raises(ValueError, match="has 0 tables"):
        recommend(*make_rings(0), knowledge.without(*knowledge.tables.family))
    with pytest.raises(ValueError, match="two classes"):
        recommend(np.eye(9), np.zeros(9))
    with pytest.warns(UserWarning, match="typo"):
        assert len(knowledge.without("typo")) == len(knowledge)
