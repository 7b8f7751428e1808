"""What can be recovered from a model file."""

import json
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import marginkit
from marginkit import GabrielClassifier, load, load_dataset, save, train_model
from marginkit.runtime.archives import read_archive
from marginkit.storage import FORMAT_VERSION, TrainingRowsWarning
from marginkit.workflow.metadata import estimate_training_overlap
from tests.fixtures.write_fixtures import FIXTURES, make_orders

N_ROWS, N_COLUMNS = 211, 12


def make_patients(n_rows=N_ROWS, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(50, 10, (n_rows, N_COLUMNS)).round(2)).add_prefix("test_")
    is_ill = table.test_0 + table.test_1 + rng.normal(0, 8, n_rows) > 108
    ids = [f"MRN{seed}{7919 * index:07}" for index in range(n_rows)]
    return table.assign(patient_id=ids, diagnosis=np.where(is_ill, "ill", "well"))


def compute_recovery_errors(model, X):
    """Return each row's RMS distance to the nearest stored center, in standard deviations."""
    ensemble = model.ensemble_
    networks = ensemble.laplace, ensemble.gaussian
    centers = np.vstack([network.centers / network.scales for network in networks])
    return cdist(ensemble.scaler.transform_values(X), centers).min(axis=1) / np.sqrt(X.shape[1])


@pytest.fixture(scope="module", params=["auto", "gabriel"])
def saved_path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("privacy") / "patients.model"
    dataset = load_dataset(make_patients(), "diagnosis")
    model = train_model(dataset, request.param, folds=0, audit=False).model
    with warnings.catch_warnings(action="error"):
        save(model, path)
    return path


def test_file_holds_no_id_and_nothing_per_row(saved_path):
    with zipfile.ZipFile(saved_path) as archive:
        assert not any(b"MRN" in archive.read(name) for name in archive.namelist())
    content, arrays = read_archive(saved_path, "model", FORMAT_VERSION)
    assert "held_out_proba_" not in json.dumps(content)
    for array in arrays.values():
        if N_ROWS in array.shape and array.dtype.kind != "u":  # hashes are sorted and truncated
            np.testing.assert_array_equal(array, np.arange(N_ROWS))


def test_no_row_is_recovered_from_the_centers_or_the_scaler(saved_path):
    estimator, table = load(saved_path).estimator_, make_patients().drop(columns="diagnosis")
    is_auto = hasattr(estimator, "members_")
    encoder, model = (estimator.encoder_, estimator.members_["gabriel"]) if is_auto else estimator
    X = encoder.transform(table.filter(encoder.feature_names_in_))
    assert compute_recovery_errors(model, X).min() > 0.2
    assert model.ensemble_.scaler.knots.size == 0
    assert cdist(X, [model.ensemble_.scaler.reference_values]).min() > 1
    # The centers and their weights are fewer than half as many numbers as the rows.
    laplace = model.ensemble_.laplace
    assert laplace.centers.size + 2 * laplace.weights.size < X.size / 2


def test_the_recovery_finds_every_row_of_a_format_1_model():
    encoder, model = load(FIXTURES / "format_1" / "gabriel.model").estimator_
    X = encoder.transform(make_orders(45, seed=0).filter(encoder.feature_names_in_))
    assert compute_recovery_errors(model, X[model.centers_]).max() < 1e-9


def test_hashes_detect_a_training_table_but_identify_no_row(saved_path):
    model, new = load(saved_path), make_patients(2000, seed=1)
    card, columns = model.card_, model.feature_names_in_
    assert len(card.row_hashes) / 2**card.row_hash_bits > 0.1  # the rate of chance matches
    assert estimate_training_overlap(model, make_patients()[columns]) == 1
    assert estimate_training_overlap(model, new[columns]) == 0
    mixed = pd.concat([make_patients(), new[:N_ROWS]])[columns]
    assert estimate_training_overlap(model, mixed) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("class_sizes", "n_copies"), [((1, 1), 1), ((2, 2), 1), ((4, 5), 1), ((60, 1), 1), ((60, 2), 3)]
)
def test_tiny_tables_rare_classes_and_near_duplicates_are_not_stored(class_sizes, n_copies):
    rng, y = np.random.default_rng(0), np.repeat([0, 1], class_sizes)
    groups = np.arange(len(y)).repeat(n_copies)
    X = rng.normal(3 * y[:, None], size=(len(y), 20))[groups]
    X += rng.normal(0, 0.01, X.shape)
    model = GabrielClassifier().fit(X, y[groups], groups=groups if n_copies > 1 else None)
    assert compute_recovery_errors(model, X).min() > 0.2


@pytest.mark.parametrize("name", ["chip", "mixture", "ssv", "kernel-svm", "gabriel", "auto"])
def test_saving_a_model_that_holds_rows_warns(name, tmp_path):
    with pytest.warns(TrainingRowsWarning, match="holds training rows"):
        save(load(FIXTURES / "format_1" / f"{name}.model"), tmp_path / "m")


def test_loaded_model_cites_only_the_rows_of_a_given_table(tmp_path):
    table = make_patients(90)
    X, y = table.filter(like="test_"), table.diagnosis
    for model in GabrielClassifier().fit(X, y), marginkit.AutoClassifier().fit(X, y):
        save(model, tmp_path / "m")
        loaded, expected = load(tmp_path / "m"), model.explain(X[:9] + 1)
        assert (loaded.explain(X[:9]).rows_for == -1).all()
        actual = loaded.explain(X[:9] + 1, examples=(X, y))
        np.testing.assert_array_equal(actual.rows_for, expected.rows_for)
        np.testing.assert_array_equal(actual.rows_against, expected.rows_against)
        with pytest.raises(ValueError, match="No row of `examples`"):
            loaded.explain(X[:9], examples=(X, y + "?"))
