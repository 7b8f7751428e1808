import json
import re
import zipfile

import pandas as pd
import pytest

from marginkit import KnowledgeBase, load, recommend
from marginkit.cli import main
from marginkit.storage.migrations import migrate_format_1
from marginkit.storage.schema import STORED_TYPES
from tests.fixtures.checks import assert_recorded_predictions, format_test_id
from tests.fixtures.write_fixtures import (
    COMMAND_MODELS,
    FIXTURES,
    SAMPLING_PIPELINE,
    find_models,
    get_table_path,
    make_orders,
)

MODEL_PATHS = [path for path in find_models() if path.stem != SAMPLING_PIPELINE]
COMMAND_PATHS = [path for path in MODEL_PATHS if path.stem in (*COMMAND_MODELS, "sparse-svm")]


@pytest.mark.parametrize("path", MODEL_PATHS, ids=format_test_id)
def test_saved_model_gives_its_recorded_predictions(path, tmp_path):
    assert_recorded_predictions(path, tmp_path)


@pytest.mark.parametrize("path", COMMAND_PATHS, ids=format_test_id)
def test_saved_metadata_supports_explain_and_evaluate(path, capsys):
    files = [str(path), str(get_table_path(path))]
    assert main(["predict", *files, "--explain", "--json"]) == 0
    assert any(row["reasons_for"] for row in json.loads(capsys.readouterr().out))
    assert main(["evaluate", *files, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows_tested"] == 6


@pytest.mark.parametrize("path", find_models("pandas-output"), ids=format_test_id)
def test_saved_encoder_keeps_its_output_container(path):
    assert isinstance(load(path)[0].transform(make_orders(6, seed=1)), pd.DataFrame)


def test_saved_knowledge_base_gives_its_recorded_regrets():
    directory, table = FIXTURES / "format_1", make_orders(45, seed=0)
    expected = json.loads((directory / "orders.knowledge.json").read_text())
    embedded = load(directory / "auto-knowledge.model").knowledge
    for knowledge in (KnowledgeBase.load(directory / "orders.knowledge"), embedded):
        for name, scores in expected["scores"].items():
            assert knowledge.scores.loc[name].to_dict() == pytest.approx(scores, abs=1e-3)
        ranking = recommend(table.drop(columns="fate"), table["fate"], knowledge=knowledge)
        regrets = ranking.set_index("model")["expected_regret"].to_dict()
        assert regrets == pytest.approx(expected["expected_regret"], abs=1e-3)


def test_fixtures_cover_every_stored_type():
    type_names = set()
    for path in find_models():
        with zipfile.ZipFile(path) as archive:
            tree = migrate_format_1(json.loads(archive.read("manifest.json"))["content"]["model"])
        type_names.update(re.findall(r'"object": \["(\w+)"', json.dumps(tree)))
    assert STORED_TYPES.keys() - type_names == set()
