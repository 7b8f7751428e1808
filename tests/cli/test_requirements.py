"""The command's `--confidence` and `--noise-rates`, against the same calls in Python."""

import json

import pandas as pd
import pytest
from sklearn.datasets import make_classification

from marginkit import load, load_dataset, train_model
from marginkit.cli import main


@pytest.fixture
def table_path(tmp_path):
    X, y = make_classification(200, 5, weights=[0.95], flip_y=0, random_state=0)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_confidence_sets_the_promised_recall(table_path, tmp_path, capsys):
    options = "--target y --model logistic --folds 0 --min-recall 0.9 --confidence 0.8"
    assert main(["fit", str(table_path), *options.split(), "-o", str(tmp_path / "model")]) == 0
    assert "--min-recall 0.9 cannot be promised at --confidence 0.8" in capsys.readouterr().err
    dataset = load_dataset(table_path, "y")
    result = train_model(dataset, "logistic", min_recall=0.9, confidence=0.8, folds=0, audit=False)
    saved = load(tmp_path / "model")
    assert saved.threshold_ == result.model.threshold_
    assert saved.lower_bound_ == pytest.approx(0.2 ** (1 / 8))


def test_noise_rates_give_a_result_per_rate(table_path, tmp_path, capsys):
    arguments = ["compare", str(table_path), "--target", "y", "--models", "naive-bayes", "--json"]
    diagram_path = tmp_path / "noise.svg"
    assert main([*arguments, "--noise-rates", "0,0.45", "--diagram", str(diagram_path)]) == 0
    clean, noisy = json.loads(capsys.readouterr().out)["results"]
    assert noisy["noise_rate"] == 0.45
    assert noisy["models"][0]["score"] < clean["models"][0]["score"]
    assert "Training labels flipped" in diagram_path.read_text()
    assert main([*arguments, "--noise-rates", "10"]) == 2
    assert "--noise-rates must be fractions" in capsys.readouterr().err
