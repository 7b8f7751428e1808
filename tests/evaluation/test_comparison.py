import io
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, stats
from sklearn import config_context, metrics
from sklearn.datasets import load_iris, make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import ExtraTreeClassifier

from marginkit import compare
from marginkit.evaluation.comparison import Comparison, runner
from marginkit.evaluation.comparison.trials import TrialResult

MODELS = {"bayes": GaussianNB(), "tree": ExtraTreeClassifier(), "dummy": DummyClassifier()}


def make_tables(n_tables):
    return {f"t{seed}": make_classification(90, 5, random_state=seed) for seed in range(n_tables)}


def make_model_with_side_effect(action):
    """A model that calls `action` whenever it is given rows."""
    return make_pipeline(FunctionTransformer(lambda X: (action(), X)[1]), GaussianNB())


class RecordingClassifier(GaussianNB):
    """Records each fit, and raises KeyboardInterrupt at fit number `stop_at`."""

    fits, stop_at = [], None

    def fit(self, X, y, groups=None):
        if len(self.fits) == self.stop_at:
            raise KeyboardInterrupt
        self.fits.append(groups)
        return super().fit(X, y)


@pytest.fixture
def fits(monkeypatch):
    monkeypatch.setattr(RecordingClassifier, "fits", [])
    return RecordingClassifier.fits


@pytest.fixture(scope="module")
def comparison():
    return compare(MODELS, make_tables(8), cv=3)


@pytest.mark.parametrize(
    ("n_classes", "scoring", "sklearn_scoring"),
    [
        (2, "roc_auc", "roc_auc"),
        (3, "roc_auc", "roc_auc_ovr"),
        (2, "rare_ap", "average_precision"),
        (3, "neg_log_loss", "neg_log_loss"),
    ],
)
def test_scores_match_scikit_learn(n_classes, scoring, sklearn_scoring):
    class_priors = [0.7, 0.3] if n_classes == 2 else None
    X, y = make_classification(
        120, n_informative=4, n_classes=n_classes, weights=class_priors, random_state=0
    )
    cv, model = StratifiedKFold(3), KNeighborsClassifier()
    result = compare({"knn": model}, (X, np.array(list("abc"))[y]), cv=cv, scoring=scoring)
    assert_allclose(
        result.folds.score, cross_val_score(model, X, y, cv=cv, scoring=sklearn_scoring)
    )


def test_many_tables_use_the_friedman_test(comparison):
    assert comparison.test == "friedman"
    assert comparison.friedman.chi_square == pytest.approx(
        stats.friedmanchisquare(*comparison.scores.T.to_numpy()).statistic
    )
    assert list(comparison.ranks.index) == ["bayes", "tree", "dummy"]
    assert comparison.winner == "bayes"
    assert "Friedman" in str(comparison)


def test_two_models_use_the_wilcoxon_test():
    result = compare({name: MODELS[name] for name in ("dummy", "bayes")}, make_tables(6), cv=2)
    assert (result.test, result.critical_difference, result.winner) == ("wilcoxon", None, "bayes")
    assert result.p_value == pytest.approx(stats.wilcoxon(*result.scores.T.to_numpy()).pvalue)


@pytest.mark.parametrize("n_tables", [1, 3])
def test_equal_models_tie(n_tables):
    result = compare(dict.fromkeys("abc", GaussianNB()), make_tables(n_tables), cv=2)
    assert (result.p_value, result.winner) == (1, None)
    assert "No clear winner" in result.verdict


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_random_labels_with_duplicates_or_groups_have_no_winner(jitter):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(150), 5)
    X = rng.normal(size=(150, 4))[subjects] + jitter * rng.normal(size=(750, 4))
    y = rng.integers(2, size=150)[subjects]
    models = {"memory": KNeighborsClassifier(1), **MODELS}
    result = compare(models, (X, y), groups=subjects if jitter else None)
    assert result.scores.to_numpy().max() < 0.6
    assert not result.differs.any(axis=None)


def test_groups_are_passed_to_a_model_that_accepts_them(fits):
    groups = np.arange(90) // 3
    compare(
        {"m": make_pipeline(FunctionTransformer(), RecordingClassifier())},
        make_tables(1),
        groups={"t0": groups},
    )
    assert [len(fit_groups) for fit_groups in fits] == [72] * 5


def test_text_frames_sparse_matrices_and_a_singleton_class():
    X, y = load_iris(return_X_y=True)
    y[0] = 7
    frame = pd.DataFrame(X.round().astype(str), index=np.arange(150)[::-1])
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), RidgeClassifier())
    with pytest.warns(UserWarning, match="not tested"):
        text_result = compare({"m": model}, (frame, pd.Series(y, frame.index)), cv=3)
        sparse_result = compare({"m": RidgeClassifier()}, (sparse.coo_array(X), y), cv=3)
    assert min(text_result.scores.iloc[0, 0], sparse_result.scores.iloc[0, 0]) > 0.8


def test_an_invalid_model_or_table_fails_only_its_trials():
    X, y = make_tables(1)["t0"]
    data = make_tables(2) | {"missing": (np.where(X > 2, np.nan, X), y), "one class": (X, y * 0)}
    result = compare(MODELS | {"broken": LogisticRegression(C=-1)}, data, cv=2)
    reasons = result.failures.set_index(["table", "model"]).reason
    assert "'C' parameter" in reasons["t0", "broken"]
    assert "NaN" in reasons["missing", "bayes"]
    assert "one class only" in reasons["one class", "tree"]
    assert result.scores.notna().sum().to_dict() == {"bayes": 2, "tree": 3, "dummy": 3, "broken": 0}
    assert result.ranks["bayes"] == pytest.approx((1 + 1 + 3) / 3)
    assert list(result.summary().index)[-1] == "broken"
    assert "broken failed on t0" in str(result)
    json.dumps(result.to_dict(), allow_nan=False)


def test_exports_work_when_every_trial_fails():
    result = compare({"broken": LogisticRegression(C=-1)}, make_tables(1))
    assert result.winner is None
    assert "nothing to test" in str(result)
    assert "--" in result.to_latex()
    assert "'C' parameter" in result.to_csv()


def test_hangs_and_crashes_fail_only_their_trial(tmp_path):
    def hang_with_a_child():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        (tmp_path / "pid").write_text(str(child.pid))
        time.sleep(600)

    models = {
        "hangs": make_model_with_side_effect(hang_with_a_child),
        "prints": make_model_with_side_effect(lambda: print("noise")),
        "crashes": make_model_with_side_effect(lambda: os._exit(3)),
    }
    before = set(psutil.Process().children())
    result = compare(models, make_tables(1), cv=2, timeout=2)
    assert list(result.failures.reason) == [
        "timed out after 2 s",
        "its process died with exit status 3",
    ]
    assert result.scores.prints.item() == compare(MODELS, make_tables(1), cv=2).scores.bayes.item()
    assert set(psutil.Process().children()) <= before
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_results_depend_on_the_seed_and_not_on_jobs(comparison):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_frame_equal(compare(MODELS, make_tables(8), cv=3, n_jobs=2).scores, comparison.scores)
    assert not compare(MODELS, make_tables(8), cv=3, random_state=1).scores.equals(
        comparison.scores
    )
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert MODELS["tree"].random_state is None


def test_an_interrupted_run_resumes(tmp_path, fits, monkeypatch):
    def run_comparison():
        return compare(
            {"m": RecordingClassifier()}, make_tables(4), cv=2, checkpoint=tmp_path / "trials"
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RecordingClassifier, "stop_at", 5)
        run_comparison()
    resumed = run_comparison()
    assert len(fits) == 5 + 2 * 2
    next((tmp_path / "trials").iterdir()).write_text('{"scores": [0.')
    assert_frame_equal(run_comparison().scores, resumed.scores)
    assert len(fits) == 9 + 2
    assert_frame_equal(compare({"m": GaussianNB()}, make_tables(4), cv=2).scores, resumed.scores)


def test_checkpoint_key_depends_on_data_folds_scorer_and_model(tmp_path):
    X, y = make_tables(1)["t0"]
    frame = pd.DataFrame(X)

    def count_checkpoints_after(model=MODELS["bayes"], data=(frame, y), name="m", cv=2, **options):
        compare({name: model}, {name: data}, cv=cv, checkpoint=tmp_path, **options)
        return len(list(Path(tmp_path).iterdir()))

    def make_scaled_model(factor):
        return make_pipeline(FunctionTransformer(lambda X: X * factor), GaussianNB())

    assert (
        count_checkpoints_after()
        == count_checkpoints_after(data=(frame.copy(), y.copy()), name="renamed")
        == 1
    )
    assert count_checkpoints_after(GaussianNB(var_smoothing=0.1)) == 2
    assert count_checkpoints_after(data=(frame + 1e-9, y)) == 3
    assert count_checkpoints_after(data=(frame, y[::-1])) == 4
    assert count_checkpoints_after(cv=3) == 5
    assert count_checkpoints_after(random_state=1) == 6
    assert count_checkpoints_after(scoring="accuracy") == 7
    assert (
        count_checkpoints_after(make_scaled_model(2))
        == count_checkpoints_after(make_scaled_model(2))
        == 8
    )
    assert count_checkpoints_after(make_scaled_model(3)) == 9
    assert count_checkpoints_after(scoring=lambda *_: 0.25) == 10
    assert count_checkpoints_after(scoring=lambda *_: 0.75) == 11


def test_csv_and_latex_keep_names_as_text(tmp_path):
    models = {"=1+1": GaussianNB(), r"a_b & \input{x}": DummyClassifier()}
    result = compare(models, {"[50%]": make_tables(1)["t0"]}, cv=2)
    trials = pd.read_csv(io.StringIO(result.to_csv(tmp_path / "trials.csv")))
    assert list(trials.model) == ["'=1+1", r"a_b & \input{x}"]
    assert_allclose(trials[["score", "rank"]], np.c_[result.scores.iloc[0], [1, 2]])
    assert (tmp_path / "trials.csv").read_text() == result.to_csv()
    latex = result.to_latex()
    assert r"a\_b \& \textbackslash{}input\{x\}" in latex
    assert rf"{{[}}50\%] & \textbf{{{result.scores.iloc[0, 0]:.3f}}} & 0.500 \\" in latex


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": [GaussianNB()]}, "dict by name"),
        ({"tables": {"t": np.eye(3)}}, "pair"),
        ({"tables": (np.eye(4), [0, 1, 0])}, "inconsistent"),
        ({"scoring": "auc"}, "scoring must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"cv": 1}, "2 folds or more"),
        ({"groups": np.arange(90)}, "dict by table"),
        ({"groups": {"typo": np.arange(90)}}, "typo"),
        ({"checkpoint": __file__}, "must be a directory"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"models": MODELS, "tables": make_tables(2)} | options)


@pytest.mark.parametrize(("n_tables", "too_few"), [(9, True), (10, False)])
def test_verdict_reports_too_few_tables_for_significance(n_tables, too_few):
    trials = {
        (f"t{table}", f"m{model}"): TrialResult([1 - model * (table + 1) / 100], [0.0])
        for table in range(n_tables)
        for model in range(6)
    }
    result = Comparison(trials, {}, "roc_auc", 0.05)
    assert ("too few" in result.verdict) == too_few == (result.winner is None)


def make_comparison(scores):
    """Build a result from each model's score per table, where None is a failure."""
    trials = {
        (f"table {index}", model): TrialResult([], [], "failed")
        if score is None
        else TrialResult([score], [0.0])
        for model, column in scores.items()
        for index, score in enumerate(column)
    }
    return Comparison(trials, {}, "score", 0.05)


def test_there_is_no_winner_if_the_test_contradicts_the_ranks():
    result = make_comparison({"model": [None] * 8 + [0.9] * 6, "dummy": [0.5] * 14})
    assert result.p_value < 0.05
    assert result.winner is None
    assert "does not favor it over model" in result.verdict


def test_the_ranks_of_ties_are_split():
    result = make_comparison({"a": [0.6, 0.7, 0.8, 0.9] + [0.5] * 10, "b": [0.5] * 14})
    assert result.p_value == pytest.approx(0.10, abs=0.01)


@pytest.mark.parametrize("edit", [("* 1", "* 2"), ("SCALE = 3", "SCALE = 6"), ("+ 0", "+ 3")])
def test_an_edited_scorer_is_recomputed_on_a_table_with_list_cells(tmp_path, edit):
    source = "SCALE = 3\ndef get_scale(): return SCALE * 1\ndef score(y, p): return get_scale() + 0"
    table = pd.DataFrame({"tags": [[index] for index in range(20)]}), np.arange(20) % 2

    def run_comparison(code):
        exec(code, namespace := {"__name__": "notebook"})
        scoring = metrics.make_scorer(namespace["score"])
        result = compare({"dummy": DummyClassifier()}, table, scoring=scoring, checkpoint=tmp_path)
        return result.scores.iloc[0, 0]

    assert [run_comparison(code) for code in (source, source.replace(*edit), source)] == [3, 6, 3]
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_splitter_of_a_search(routing):
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=routing):
        result = compare({"a": search}, make_classification(60), groups=np.arange(60) // 2, cv=2)
    assert result.failures.empty


@pytest.mark.parametrize("config", [{}, {"backend": "multiprocessing"}])
def test_parallel_config_runs_trials_concurrently(config, monkeypatch):
    barrier = threading.Barrier(2, timeout=20)
    monkeypatch.setattr(runner, "run_in_sandbox", lambda job, *_: (barrier.wait(), job())[1])
    models = {"a": DummyClassifier(), "b": DummyClassifier()}
    with joblib.parallel_config(n_jobs=2, **config):
        result = compare(models, make_classification(40), cv=2, scoring=lambda *_: 1.0)
    assert result.scores.to_numpy().tolist() == [[1, 1]]


def test_noise_changes_training_labels_only(tmp_path):
    X, y = np.arange(200.0)[:, None], np.repeat(["no", "yes"], [150, 50])

    def score_prior(model, X_test, y_test):
        assert ((X_test[:, 0] >= 150) == (y_test == "yes")).all()
        return model.class_prior_[1]

    options = {"scoring": score_prior, "checkpoint": tmp_path}
    result = compare({"dummy": DummyClassifier()}, (X, y), noise_rates=[0.3, 0, 0.1], **options)
    assert result.scores["dummy"].to_dict() == pytest.approx({0: 0.25, 0.1: 0.3, 0.3: 0.4})
    assert [entry["noise_rate"] for entry in result.to_dict()["results"]] == [0, 0.1, 0.3]
    assert result.to_csv().splitlines()[2].startswith("0.1,table,dummy,0.3")
    with pytest.raises(ValueError, match="below 1"):
        compare({"dummy": DummyClassifier()}, (X, y), noise_rates=[10])
