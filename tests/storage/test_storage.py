import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse
from sklearn import config_context
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from marginkit import LogisticClassifier, TableEncoder, load, save
from marginkit.runtime.archives import Archive, write_archive
from marginkit.storage.serialization import Serializer, deserialize

TABLE = pd.DataFrame({"x": np.arange(20.0) ** 2, "city": ["Oslo", "Rome"] * 10})
LABELS = ["007"] * 12 + ["07"] * 8


def round_trip(value):
    serializer = Serializer()
    return deserialize(serializer.serialize(value, "value"), serializer.arrays, "value")


atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
values = st.recursive(
    atoms | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, max_side=2)),
    lambda parts: st.lists(parts) | st.tuples(parts, parts) | st.dictionaries(atoms, parts),
    max_leaves=6,
)


@given(values)
def test_plain_values_survive_a_round_trip(value):
    assert repr(round_trip(value)) == repr(value)


def test_frames_and_sparse_arrays_survive_a_round_trip():
    days = pd.to_datetime(["2024-03-01", None])
    frame = pd.DataFrame(
        {
            "string": ["a", None],
            "category": pd.Categorical(["x", None]),
            "count": pd.array([1, None], "Int64"),
            "day": days,
            "timestamp": days.tz_localize("UTC"),
        },
        index=["r", "s"],
    )
    pd.testing.assert_frame_equal(round_trip(frame), frame)
    rows = sparse.csr_array(np.eye(3))
    assert (round_trip(rows) != rows).nnz == 0


def test_loaded_pipeline_gives_identical_probabilities(tmp_path):
    model = make_pipeline(TableEncoder(), LogisticClassifier()).fit(TABLE, LABELS)
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_proba(TABLE), model.predict_proba(TABLE))
    assert loaded.classes_.tolist() == ["007", "07"]


def test_unsupported_step_is_rejected_by_name_before_writing(tmp_path):
    with pytest.raises(ValueError, match=r"model\['standardscaler'\] is a sklearn.*StandardScaler"):
        save(make_pipeline(StandardScaler(), LogisticClassifier()), tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_pickle_is_rejected(tmp_path):
    (tmp_path / "m").write_bytes(pickle.dumps(LogisticClassifier()))
    with pytest.raises(ValueError, match="not a marginkit model"):
        load(tmp_path / "m")


@pytest.mark.parametrize("container", [None, "default", "pandas"])
@pytest.mark.parametrize("global_setting", ["default", "pandas"])
def test_set_output_is_restored(container, global_setting, tmp_path):
    save(TableEncoder().set_output(transform=container), tmp_path / "m")
    with config_context(transform_output=global_setting):
        output = load(tmp_path / "m").fit_transform(TABLE)
    assert isinstance(output, pd.DataFrame) == ((container or global_setting) == "pandas")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"object": ["LaterClassifier", {}]}, "LaterClassifier.*marginkit 9.0"),
        ({"object": ["TableEncoder", {"later": 1}]}, r"TableEncoder\.later"),
        ({"object": ["pathlib.Path", {}]}, "does not define"),
        ({"object": ["Pipeline", {"steps": []}]}, "does not define"),
        ({"marginkit": ["Schedule", {}, {}]}, "does not define"),  # a class that is not stored
        ({"pipeline": ["pathlib", []]}, "model is malformed"),
        ({"array": "absent"}, "model is malformed"),
        ([1, 2], "must be an estimator"),
    ],
)
def test_file_can_name_only_stored_types(tmp_path, model, message):
    write_archive(tmp_path / "m", "model", 2, Archive({"written_by": "9.0", "model": model}, {}))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "m")
