import numpy as np
import pandas as pd
import pytest

from marginkit import evaluate_model, load_dataset, train_model, write_report

pytestmark = pytest.mark.filterwarnings("ignore::marginkit.workflow.diagnostics.DiagnosticWarning")


def make_subjects(jitter):
    rng = np.random.default_rng(0)
    subjects = np.arange(200).repeat(3)
    values = rng.normal(size=(200, 8))[subjects] + rng.normal(0, jitter, (600, 8))
    table = pd.DataFrame(values).add_prefix("x").assign(y=rng.integers(2, size=200)[subjects])
    return table, subjects


def fit_table(table, model="extra-trees", **options):
    return train_model(load_dataset(table, "y", **options), model, folds=3, audit=False)


def get_auc(result):
    return result.to_dict()["scores"]["roc_auc"]["value"]


def test_near_duplicates_score_at_chance_unless_the_rows_are_declared_independent():
    table, _ = make_subjects(0.01)
    result = fit_table(table)
    assert get_auc(result) == pytest.approx(0.5, abs=0.12)
    assert "`independent_rows=True`" in result.diagnostics.get_messages("info")[0]
    assert get_auc(fit_table(table, independent_rows=True)) > 0.9


@pytest.mark.parametrize(
    ("name", "pattern"), [("patient", "P{}"), ("mrn", "{}"), ("email", "user{}@example.org")]
)
def test_an_entity_column_groups_the_folds(name, pattern):
    table, subjects = make_subjects(0.5)
    table[name] = [pattern.format(subject) for subject in subjects]
    result = fit_table(table)
    assert get_auc(result) == pytest.approx(0.5, abs=0.12)
    assert f"rows of one {name!r} stay together" in result.test_description
    assert evaluate_model(result.model, table, audit=False).dataset.groups.nunique() == 200
    assert load_dataset(table, "y", drop=name).groups.name == name
    assert load_dataset(table, "y", kinds={name: "text"}).groups is None


def test_a_fair_feature_is_kept_and_its_unseen_levels_are_scored_apart(tmp_path):
    rng = np.random.default_rng(0)
    products = rng.integers(35, size=900)
    y = rng.normal(0, 2, 35)[products] > rng.logistic(size=900)
    table = pd.DataFrame({"product_id": products, "fee": rng.normal(size=900), "y": y})
    result = fit_table(table, "logistic")
    summary = result.to_dict()
    assert result.dataset.groups is None
    assert "product_id" in summary["columns"]
    assert summary["levels"]["unseen"] == summary["scores"]
    remedy = result.level_scores.describe_remedy()
    assert [d.code for d in result.diagnostics if d.message == remedy] == ["unseen_levels"]
    assert get_auc(result) < 0.62 < 0.75 < summary["levels"]["seen"]["roc_auc"]["value"]
    write_report(result, tmp_path / "report.html")
    assert "where values recur" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_leakage_is_found_in_every_column_type():
    rng = np.random.default_rng(0)
    y = rng.random(1000) < 0.2
    noisy = y ^ (rng.random(1000) < 0.04)
    durations = pd.to_timedelta(rng.random(1000) * 300 + 300 * y, unit="D")
    leaks = {
        "closed": pd.Timestamp("2020-01-01") + durations,
        "duration": durations,
        "flag": noisy,
        "refund": np.where(noisy, rng.normal(size=1000), np.nan),
        "status": np.where(noisy, "left", rng.choice(["active", "paused"], 1000)),
    }
    table = pd.DataFrame(leaks | {"score": y + rng.normal(size=1000), "y": y})
    assert load_dataset(table, "y").leaky_columns == list(leaks)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"No": 70, "Yes": 24, "yes": 6, "NO.": 1}, {"No": 71, "Yes": 30}),
        ({"0": 50, "1": 40, "1.0": 5, "+1": 5}, {"0": 50, "1": 50}),
        ({"007": 30, "07": 30, "1.10": 20, "1.1": 20}, None),
        ({"AA": 30, "Aa": 30, "aa": 30}, None),
        ({"A": 30, "A-": 30, "A+": 30}, None),
    ],
)
def test_label_spellings_are_merged_and_reported(counts, expected):
    y = np.repeat(list(counts), list(counts.values()))
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(y)), "y": y})
    dataset = load_dataset(table, "y")
    assert dataset.y.value_counts().to_dict() == (expected or counts)
    assert any(note.code == "merged_labels" for note in dataset.diagnostics) == bool(expected)


@pytest.mark.parametrize("label", ["unknown", "-", "Total"])
def test_a_placeholder_label_is_not_the_default_positive(label):
    y = np.repeat(["No", "Yes", label], [200, 60, 15])
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(y)), "y": y})
    result = train_model(load_dataset(table, "y"), "logistic", folds=0, audit=False)
    assert result.positive == "Yes"
