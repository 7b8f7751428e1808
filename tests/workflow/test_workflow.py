"""The Python workflow gives the results of the command."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from marginkit import (
    DiagnosticWarning,
    evaluate_model,
    load,
    load_dataset,
    predict_table,
    save,
    train_model,
    write_report,
)
from marginkit.cli import main
from marginkit.workflow.diagnostics import Diagnostics

pytestmark = pytest.mark.filterwarnings("ignore::marginkit.DiagnosticWarning")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    fee, is_monthly = rng.normal(50, 10, 120).round(2), rng.random(120) < 0.5
    churns = (fee - 50) / 4 + 3 * is_monthly + rng.logistic(size=120) > 3
    columns = {
        "customer_id": [f"C{number % 110:03}" for number in range(120)],
        "fee": fee,
        "plan": np.where(is_monthly, "monthly", "yearly"),
        "churn": np.where(churns, "yes", "no"),
    }
    return pd.DataFrame(columns, index=np.arange(120)[::-1] * 2)


@pytest.fixture
def path(frame, tmp_path):
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


@pytest.fixture
def run_json(capsys):
    def run_command(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


def test_each_function_equals_its_command(path, run_json, tmp_path):
    result = train_model(load_dataset(path, "churn"), "logistic", folds=2)
    options = ["--target", "churn", "--model", "logistic", "--folds", 2]
    assert result.to_dict() == run_json("fit", path, *options)
    assert len(result.to_dict()["notes"]) == 2

    save(result.model, model_path := tmp_path / "m.model")
    evaluation = evaluate_model(result.model, path, audit=False)
    assert evaluation.to_dict() == run_json("evaluate", model_path, path)
    assert [diagnostic.code for diagnostic in evaluation.diagnostics] == ["training_overlap"]
    rows = predict_table(load(model_path), path).to_dict("records")
    assert rows == run_json("predict", model_path, path)


def test_a_frame_gives_the_results_of_its_file(frame, path):
    from_frame, from_file = (
        train_model(load_dataset(source, "churn"), "logistic", folds=2, audit=False)
        for source in (frame, path)
    )
    assert from_frame.to_dict() == from_file.to_dict() | {"table": None}
    evaluations = [evaluate_model(from_frame.model, s, audit=False) for s in (frame, path)]
    assert evaluations[0].to_dict() == evaluations[1].to_dict() | {"table": None}
    predictions = predict_table(from_frame.model, frame.iloc[:, ::-1], explain=True, keep="plan")
    expected = predict_table(from_file.model, path, explain=True, keep="plan")
    pd.testing.assert_frame_equal(predictions, expected.set_axis(frame.index))


@pytest.mark.parametrize("labels", [(True, False), (10, -1), ("07", "1"), ("+1", "-1")])
def test_the_labels_of_a_frame_keep_their_type(frame, labels):
    frame["churn"] = pd.Series(np.where(frame["fee"] > 50, *labels), frame.index, dtype=object)
    frame.loc[0, "churn"] = None
    result = train_model(load_dataset(frame, "churn"), "logistic", folds=0, audit=False)
    assert result.dataset.n_unlabeled == 1
    assert (predict_table(result.model, frame)["prediction"] == frame["churn"]).mean() > 0.9
    assert evaluate_model(result.model, frame, audit=False).to_dict()["rows_tested"] == 119


def test_diagnostics_are_also_warnings_in_python_spelling(frame):
    with pytest.warns(DiagnosticWarning) as records:
        dataset = load_dataset(frame, "churn")
    assert [record.message.diagnostic for record in records] == dataset.diagnostics
    assert {record.filename for record in records} == {__file__}
    assert dataset.diagnostics[-1][:2] == ("info", "grouped_by_id")
    assert "`kinds={'customer_id': 'text'}`" in dataset.diagnostics[-1].message


@pytest.mark.filterwarnings("ignore")
def test_estimator_warnings_are_recorded_once_whatever_the_filters():
    diagnostics = Diagnostics()
    with diagnostics.capture_warnings():
        for _ in range(2):
            warnings.warn("No convergence.", stacklevel=1)
    assert diagnostics == [("info", "estimator_warning", "No convergence.")]


def test_write_report_only_renders(frame, tmp_path, monkeypatch):
    result = train_model(load_dataset(frame, "churn"), "logistic", folds=2)
    monkeypatch.delattr("marginkit.workflow.audit.fit_label_model")
    write_report(result, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert result.verdict[0] in html
    assert "Suspect rows" in html


def test_invalid_arguments_are_named(frame, tmp_path):
    dataset = load_dataset(frame, "churn")
    for options, message in [
        ({"model": "knn"}, "`model` must be one of"),
        ({"folds": 1}, "`folds` must be 2 or more"),
        ({"positive": "maybe"}, "`positive` names 'maybe'"),
        ({"min_recall": 0.9, "costs": {"yes": 2}}, "only one of `min_recall`, `costs`"),
    ]:
        with pytest.raises(ValueError, match=message):
            train_model(dataset, **options)
    with pytest.raises(ValueError, match="must be a fitted classifier"):
        predict_table("m.model", frame)
    dump_svmlight_file(np.eye(4), [0, 1, 0, 1], str(tmp_path / "rows.libsvm"))
    with pytest.raises(ValueError, match="needs a dense table"):
        train_model(load_dataset(tmp_path / "rows.libsvm", "target", keep_sparse=True))


def test_a_warning_of_predict_table_points_to_the_caller(frame):
    model = train_model(load_dataset(frame, "churn"), "logistic", folds=0, audit=False).model
    with pytest.warns(DiagnosticWarning) as records:
        predict_table(model, frame.assign(fee=frame["fee"] + 30))
    assert {record.filename for record in records} == {__file__}
