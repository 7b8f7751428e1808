import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from marginkit import (
    estimate_noise,
    evaluate_model,
    load,
    load_dataset,
    train_model,
    write_report,
    write_review,
)
from marginkit.workflow.review.sampling import select_review_rows

pytestmark = pytest.mark.filterwarnings("ignore::marginkit.DiagnosticWarning")

AUDIT_OPTIONS = ["--target", "churn", "--noise", "symmetric"]


def fill_workbook(source, path, get_answer, edit_rows=list):
    """Save a copy with `get_answer(row index)` in each row, after `edit_rows` on the row list."""
    workbook = openpyxl.load_workbook(source)
    sheet = workbook["Review"]
    rows = [[row, get_answer(row - 1), *rest] for row, _, *rest in list(sheet.values)[1:]]
    sheet.delete_rows(2, len(rows))
    for row in edit_rows(rows):
        sheet.append(row)
    workbook.save(path)
    return path


def get_codes(dataset):
    return [diagnostic.code for diagnostic in dataset.diagnostics]


@pytest.fixture(scope="module")
def true_labels(customers):
    return customers(400)["churn"]


@pytest.fixture(scope="module")
def table(customers, tmp_path_factory):
    frame, path = customers(400), tmp_path_factory.mktemp("review") / "churn.csv"
    frame.loc[::6, "churn"] = frame["churn"].map({"yes": "no", "no": "yes"})
    frame.assign(note="=1+1", row="same").to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def blank(marginkit, table):
    path = table.with_name("blank.xlsx")
    assert marginkit("audit", table, *AUDIT_OPTIONS, "--review", 120, "-o", path).status == 0
    return path


@pytest.fixture(scope="module")
def filled(blank, true_labels):
    return fill_workbook(blank, blank.with_name("filled.xlsx"), true_labels.get)


def test_the_workbook_shows_values_as_written_and_hints_at_no_answer(blank, table):
    workbook, text = openpyxl.load_workbook(blank), pd.read_csv(table, dtype=str)
    header, *rows = workbook["Review"].values
    assert header[:3] + header[-2:] == ("row", "correct label", "customer_id", "note", "input_row")
    indices = [row[0] - 1 for row in rows]
    expected = text.drop(columns="churn").loc[indices].to_numpy().tolist()
    assert [list(row[1:]) for row in rows] == [[None, *values] for values in expected]
    assert (len(set(indices)), workbook["Review"]["G2"].data_type) == (120, "s")
    header, reviewed_row, neighbor = list(workbook["Neighbors"].values)[:3]
    assert reviewed_row[:3] == (rows[0][0], "this row", text["churn"][indices[0]])
    assert neighbor[2:4] == tuple(text.loc[neighbor[1] - 1, ["churn", "customer_id"]])


def test_rows_are_sampled_with_their_stated_probability():
    labels = np.repeat(["a", "b", "c"], [50, 9, 1])
    audit = pd.DataFrame({"given": labels, "suspicion": np.linspace(1, 0, 60)})
    samples = [select_review_rows(audit, 30, seed) for seed in range(200)]
    assert {sample.index.nunique() for sample in samples} == {30}
    rows = pd.concat(samples)
    assert set(rows.index[~rows["is_sampled"]]) == set(range(10))
    probabilities = rows["inclusion_probability"].groupby(level=0)
    np.testing.assert_allclose(probabilities.size() / 200, probabilities.first(), atol=0.12)
    assert probabilities.first().sum() == pytest.approx(30)


def test_audit_applies_answers_and_narrows_the_estimate(marginkit, table, filled, tmp_path):
    source, output = table.read_bytes(), tmp_path / "out.csv"
    options = ["--target", "churn", "--reviewed", filled, "--keep", "fee,plan", "-o", output]
    summary = marginkit("audit", table, *options, "--json").json
    low, high = summary["noise"]["interval"]
    assert low < 1 / 6 < high < low + np.ptp(summary["review"]["noise_before"]["interval"])
    rows = pd.read_csv(output).dropna(subset="reviewed")
    assert (len(rows), rows.columns[:3].tolist()) == (120, ["customer_id", "fee", "plan"])
    assert rows["flagged"].tolist() == (rows["row"] % 6 == 1).tolist()
    assert table.read_bytes() == source
    dataset = load_dataset(table, "churn", reviewed=filled)
    estimate = estimate_noise(dataset.X, dataset.review.given, reviewed=dataset.review.answers)
    assert estimate.rate == pytest.approx(summary["noise"]["rate"])


def test_fit_compares_held_out_predictions_on_the_weighted_answers(marginkit, table, filled):
    options = ["--target", "churn", "--model", "logistic", "--reviewed", filled, "--folds", 2]
    summary = marginkit("fit", table, *options, "--json").json
    dataset = load_dataset(table, "churn", reviewed=filled)
    result = train_model(dataset, "logistic", folds=2, audit=False)
    assert np.ptp(result.assessment.true_labels.noise.interval) < 0.1
    assert summary["review"] == result.to_dict()["review"]
    assert summary["review"]["corrected"] == (dataset.review.labels.index % 6 == 0).sum()
    before, after, gain = (
        result.review_comparison.to_dict()[key] for key in ("before", "after", "gain")
    )
    assert gain["roc_auc"].value == after["roc_auc"].value - before["roc_auc"].value != 0
    assert gain["roc_auc"].low < gain["roc_auc"].value < gain["roc_auc"].high
    given_counts = dataset.review.given.value_counts().sort_index().tolist()
    assert result.assessment.class_counts.tolist() == given_counts


def test_the_report_lists_no_reviewed_row_as_suspect(churn_model, table, filled, tmp_path):
    result = evaluate_model(load(churn_model), table, reviewed=filled, noise="symmetric")
    write_report(result, tmp_path / "report.html")
    page, rows = (tmp_path / "report.html").read_text("utf-8"), result.audit.rows
    listed = rows[[f'<th scope="row">{name}</th>' in page for name in rows["name"]]]
    assert len(listed) > 0
    assert listed["reviewed"].isna().all()
    assert "unreviewed label" in page


def test_evaluate_weights_the_answers_as_scikit_learn_does(churn_model, table, filled):
    model, review = load(churn_model), load_dataset(table, "churn", reviewed=filled).review
    comparison = evaluate_model(model, table, reviewed=filled, audit=False).review_comparison
    X, weights = pd.read_csv(table).loc[review.weights.index], review.weights
    for scores, y in [(comparison.before, X["churn"]), (comparison.after, review.labels)]:
        auc = roc_auc_score(y, model.predict_proba(X)[:, 1], sample_weight=weights)
        accuracy = balanced_accuracy_score(y, model.predict(X), sample_weight=weights)
        assert scores["roc_auc"].value == pytest.approx(auc)
        assert scores["balanced_accuracy"].value == pytest.approx(accuracy)


@pytest.mark.parametrize("only_flagged", [False, True])
def test_copied_suggestions_are_never_evidence(marginkit, table, blank, tmp_path, only_flagged):
    audit = marginkit("audit", table, *AUDIT_OPTIONS).rows
    answers = audit["suggested"]
    if only_flagged:
        answers = answers.where(audit["flagged"] == "True", audit["given"])
    answers = answers.set_axis(audit["row"].astype(int) - 1)
    path = fill_workbook(blank, tmp_path / "copied.xlsx", answers.get)
    dataset = load_dataset(table, "churn", reviewed=path)
    assert "circular_review" in get_codes(dataset)
    assert dataset.review.answers.empty
    result = train_model(dataset, "logistic", noise="none", folds=2, audit=False)
    assert result.to_dict()["review"]["comparison"] is None
    assert result.assessment.class_counts[1] == (dataset.review.given == "yes").sum()


def test_answering_only_wrong_labels_is_no_random_sample(table, blank, true_labels, tmp_path):
    path = fill_workbook(blank, tmp_path / "a.xlsx", true_labels[::6].get)
    dataset = load_dataset(table, "churn", reviewed=path)
    assert "only_corrections" in get_codes(dataset)
    assert dataset.review.n_corrected > dataset.review.n_sampled == 0


def test_partial_sorted_answers_reach_their_rows_in_a_sorted_table(
    table, blank, true_labels, tmp_path
):
    answers = true_labels.str.upper() + " "
    path = fill_workbook(blank, tmp_path / "a.xlsx", answers.get, lambda rows: sorted(rows[:70]))
    frame = pd.read_csv(table).sort_values("fee").iloc[:, ::-1]
    review = load_dataset(frame, "churn", reviewed=path).review
    assert len(review.labels) == 70
    assert review.labels.tolist() == true_labels[frame.index[review.labels.index]].tolist()
    assert review.weights.sum() == pytest.approx(400, rel=0.05)


def test_rounds_accumulate(table, filled, true_labels, tmp_path):
    write_review(load_dataset(table, "churn", reviewed=filled), second := tmp_path / "2.xlsx", 60)
    fill_workbook(second, second, true_labels.get)
    review = load_dataset(table, "churn", reviewed=[filled, second]).review
    assert (len(review.labels), review.n_sampled) == (180, 120)
    assert review.weights.sum() == pytest.approx(400, rel=0.02)
    assert "missing_review_round" in get_codes(load_dataset(table, "churn", reviewed=second))


def test_a_later_workbook_wins(table, blank, filled, tmp_path):
    path = fill_workbook(blank, tmp_path / "a.xlsx", lambda row: "yes")
    dataset = load_dataset(table, "churn", reviewed=[filled, path])
    assert set(dataset.review.labels) == {"yes"}
    assert "conflicting_answers" in get_codes(dataset)


def test_other_tables_targets_and_files_are_refused(customers, table, blank, filled, tmp_path):
    with pytest.raises(ValueError, match=r"another table.* 0 of its 120 rows"):
        load_dataset(customers(400, seed=1), "churn", reviewed=filled)
    with pytest.raises(ValueError, match="reviews the column 'churn'"):
        load_dataset(table, "plan", reviewed=filled)
    with pytest.raises(ValueError, match="not a readable workbook"):
        load_dataset(table, "churn", reviewed=table)
    with pytest.raises(ValueError, match=r"'maybe' in cell Review!B2 is not a class"):
        load_dataset(
            table, "churn", reviewed=fill_workbook(blank, tmp_path / "a.xlsx", lambda row: "maybe")
        )
    assert "empty_review" in get_codes(load_dataset(table, "churn", reviewed=blank))


@pytest.mark.parametrize("options", [[], ["--review", 10]])
def test_answers_are_never_overwritten(marginkit, table, filled, options):
    content = filled.read_bytes()
    outcome = marginkit("audit", table, "--target", "churn", "-o", filled, *options)
    assert "holds a reviewer's answers" in outcome.error
    assert filled.read_bytes() == content


@pytest.mark.parametrize(
    "cells",
    [
        {"007": 7, "1.50": 1.5, "5%": 0.05, "2024-03-01": 45352},
        {"true": True, "false": 0},
        {"2024-01-02": datetime.date(2024, 1, 2), "2024-02-01": datetime.datetime(2024, 2, 1)},
        {f"{n}, " + "long " * 60 + "label": f"{n}, " + "LONG " * 60 + "label" for n in range(3)},
    ],
)
def test_answers_that_a_spreadsheet_converted_match_their_class(cells, tmp_path):
    labels, path = np.resize(list(cells), 30), tmp_path / "a.xlsx"
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=30), "y": labels})
    write_review(load_dataset(frame, "y"), path)
    (validation,) = openpyxl.load_workbook(path)["Review"].data_validations.dataValidation
    assert validation.formula1 == f"Labels!$A$2:$A${len(cells) + 1}"
    fill_workbook(path, path, lambda row: cells[labels[row - 1]])
    assert load_dataset(frame, "y", reviewed=path).y.tolist() == np.roll(labels, 1).tolist()
