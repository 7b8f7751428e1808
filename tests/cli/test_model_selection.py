"""The commands compare, recommend and knowledge."""

import importlib
import json
import socket
import sys

import pandas as pd
import pytest
from sklearn.datasets import make_classification

from marginkit import KnowledgeBase
from marginkit.cli import cluster, main

MODELS = ["--models", "knn,naive-bayes,decision-tree"]


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a.csv", "b.csv", "clinic/a.csv", "clinic/c.csv"]):
        X, y = make_classification(90, 4, random_state=seed)
        table = pd.DataFrame(X).add_prefix("x").assign(town=["Oslo", "Rome", None] * 30)
        path = tmp_path / "tables" / name
        path.parent.mkdir(exist_ok=True)
        table.assign(y=pd.Series(y).map({0: "no", 1: "yes"})).to_csv(path, index=False)
    return tmp_path


@pytest.fixture
def run(directory, capsys):
    def run(line, *more, status=0):
        assert main([*line.split(), "--target", "y", *more]) == status
        return capsys.readouterr()

    return run


def test_compare_writes_every_form_of_one_result(run, directory):
    line = "compare tables/a.csv tables/b.csv tables/clinic/a.csv --folds 3"
    result = json.loads(run(f"{line} --json -o c.csv --latex c.tex --diagram c.png", *MODELS).out)
    assert result["test"] == "friedman"
    assert list(result["scores"]) == ["tables/a.csv", "tables/b.csv", "tables/clinic/a.csv"]
    trials = pd.read_csv(directory / "c.csv").set_index(["table", "model"]).score
    assert trials["tables/b.csv", "knn"] == pytest.approx(result["scores"]["tables/b.csv"]["knn"])
    assert f"{trials['tables/b.csv', 'knn']:.3f}" in (directory / "c.tex").read_text()
    assert (directory / "c.png").read_bytes().startswith(b"\x89PNG")
    assert result["verdict"] in run(line, *MODELS).out


def test_compare_resumes_from_its_checkpoint(run):
    line = "compare tables/a.csv --checkpoint trials --json"
    assert run(line, *MODELS).out == run(line, *MODELS).out  # the times too


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare tables/a.csv --models knn,nope", "No model is called 'nope'. Choose from auto"),
        ("compare", "Name a table"),
        ("compare tables/a.csv ./tables/a.csv", "given twice"),
        ("compare tables/a.csv -o tables/a.csv", "would overwrite"),
        ("compare tables/a.csv --diagram x.txt", ".png"),
        ("compare tables/a.csv --scoring nope", "scoring must be"),
        ("compare tables/z.csv", "z.csv"),
        ("recommend tables/a.csv --knowledge tables/b.csv", "not a marginkit knowledge base"),
        ("knowledge tables/a.csv -o k", "not a directory"),
        ("knowledge tables -o tables/a.csv", "would overwrite"),
        ("knowledge tables -o k --extend nothing", "nothing does not exist"),
    ],
)
def test_bad_input_gets_one_message(run, directory, line, message):
    before = (directory / "tables/a.csv").read_bytes()
    out, err = run(line, status=2)
    assert message in err
    assert not out
    assert (directory / "tables/a.csv").read_bytes() == before


def test_an_unreachable_scheduler_is_an_input_error(run, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved:  # bound and not listening, so that nothing else has the port
        reserved.bind(("127.0.0.1", 0))
        line = f"compare tables/a.csv --scheduler tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert "No Dask scheduler answers" in run(line, status=2).err
        monkeypatch.setitem(sys.modules, "distributed", None)
        importlib.reload(cluster)  # resets its lazy import
        assert "marginkit[dask]" in run(line, status=2).err


def test_recommend_names_models_and_tables(run):
    result = json.loads(run("recommend tables/a.csv --json").out)
    first = result["models"][0]
    assert set(first["similar_tables"]) <= set(KnowledgeBase.default().tables.index)
    text = run("recommend tables/a.csv").out
    assert result["verdict"] in text
    assert first["similar_tables"][0] in text


def test_knowledge_is_built_extended_and_used(run, directory):
    (directory / "tables/notes.csv").write_text("a,b\n1,2\n3,4\n")
    for _ in range(2):  # the second time, the first result lies among the tables
        out, err = run("knowledge tables -o tables/knowledge_base --json", *MODELS)
        assert json.loads(out)["skipped"] == ["notes.csv"]
        assert "notes.csv" in err
    knowledge_base = KnowledgeBase.load(directory / "tables/knowledge_base")
    assert knowledge_base.tables.family.tolist() == ["a.csv", "b.csv", "clinic", "clinic"]

    run("knowledge tables -o both --extend default", *MODELS)
    assert len(KnowledgeBase.load(directory / "both")) == len(KnowledgeBase.default()) + 4
    result = json.loads(run("recommend tables/b.csv --knowledge both --json").out)
    nearest = {model["model"]: model["similar_tables"][0] for model in result["models"]}
    assert nearest["knn"] == "b.csv" != nearest["gabriel"]


def test_a_column_declared_a_number_is_not_taken_for_an_id(run, directory):
    table = pd.read_csv(directory / "tables/a.csv").assign(id=range(90), y=[0] * 45 + [1] * 45)
    table.to_csv(directory / "ids.csv", index=False)
    line = "compare ids.csv --models decision-tree --json"
    scores = [json.loads(run(f"{line} {more}").out)["scores"] for more in ("", "--kind id=number")]
    assert scores[0]["ids.csv"]["decision-tree"] < 0.75 < scores[1]["ids.csv"]["decision-tree"]
