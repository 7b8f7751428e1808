"""The schema matches the classes, and rejects files that violate it."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn import clone
from sklearn.base import BaseEstimator

import marginkit
from marginkit import LogisticClassifier, TableEncoder, ThresholdClassifier, load, save
from marginkit.runtime.archives import Archive, read_archive, write_archive
from marginkit.storage import FORMAT_VERSION
from marginkit.storage.schema import STORED_TYPES, fields, import_type
from tests.fixtures.write_fixtures import FIXTURES

ESTIMATOR_NAMES = [name for name in STORED_TYPES if issubclass(import_type(name), BaseEstimator)]


def make_estimator(name):
    cls = import_type(name)
    return cls(LogisticClassifier()) if cls is ThresholdClassifier else cls()


def find_objects(node, path="model"):
    """Yield the path and the fields of each estimator and record in a JSON tree."""
    match node:
        case {"object": [_, field_nodes]}:
            yield path, field_nodes
            for name, child in field_nodes.items():
                yield from find_objects(child, f"{path}.{name}")
        case {"pipeline": [_, pairs]} | {"dict": pairs}:
            for key, child in pairs:
                yield from find_objects(child, f"{path}[{key!r}]")
        case [first, *_]:
            yield from find_objects(first, f"{path}[0]")


class EditableFile:
    """A fixture in the current format, which can be rewritten with valid checksums."""

    def __init__(self, name, directory):
        self.path = directory / "edited.model"
        save(load(FIXTURES / "format_1" / f"{name}.model"), self.path)
        archive = read_archive(self.path, "model", FORMAT_VERSION)
        self.content, self.arrays = archive.content, dict(archive.arrays)
        self.objects = dict(find_objects(self.content["model"]))

    def find_field(self, suffix):
        """Return the fields of the first object that has this field, and the field's name."""
        owner, _, name = suffix.rpartition(".")
        objects = self.objects.items()
        return next(f for path, f in objects if path.endswith(owner) and name in f), name

    def edit_array(self, suffix, edit):
        field_nodes, name = self.find_field(suffix)
        self.arrays["edited"] = edit(self.arrays[field_nodes[name]["array"]].copy())
        field_nodes[name] = {"array": "edited"}

    def reload(self):
        write_archive(self.path, "model", FORMAT_VERSION, Archive(self.content, self.arrays))
        return load(self.path)

    def assert_rejected(self, suffix):
        with pytest.raises(ValueError, match=rf"edited\.model .*{re.escape(suffix)}"):
            self.reload()


def make_assignment(index, value):
    def edit(array):
        array[index] = value
        return array

    return edit


def make_cycle(links):
    """Make the second split of the first tree its own child."""
    node = np.flatnonzero(links[:, 1] > 0)[1]
    links[node, 1] = node
    return links


def set_leaf_output(links):
    links[links[:, 1] == 0, 0] = 3  # a valid feature index, but there are 3 classes
    return links


def link_leaf_to_split(links):
    leaf = np.flatnonzero(links[:, 1] == 0)[0]
    links[leaf, 1] = -(leaf + np.flatnonzero(links[leaf:, 1] > 0)[0])
    return links


def test_every_public_estimator_is_a_stored_type():
    classes = [getattr(marginkit, name) for name in marginkit.__all__]
    estimators = [c for c in classes if inspect.isclass(c) and issubclass(c, BaseEstimator)]
    assert {cls.__name__ for cls in estimators} <= set(ESTIMATOR_NAMES)


@pytest.mark.parametrize("name", STORED_TYPES)
def test_schema_lists_every_constructor_parameter(name):
    stored = STORED_TYPES[name]
    declared = {field for field in (*stored.fields, *stored.transient) if not field.endswith("_")}
    parameters = set(inspect.signature(import_type(name)).parameters)
    assert parameters <= declared
    assert declared - set(stored.transient) <= parameters


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_schema_lists_every_fitted_attribute(name, n_classes, tmp_path):
    y = np.arange(45) % n_classes
    X = np.random.default_rng(0).normal(y[:, None], size=(45, 2))
    model, stored = make_estimator(name).fit(X, y), STORED_TYPES[name]
    assert set(vars(model)) - {*stored.fields, *stored.transient} == set()
    save(model, tmp_path / "m")
    saved_names = {name for name, field in stored.fields.items() if field.is_saved}
    assert set(vars(load(tmp_path / "m"))) >= set(vars(model)) & saved_names


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_unfitted_estimator_stays_unfitted(name, tmp_path):
    model = make_estimator(name)
    save(model, tmp_path / "m")
    assert repr(vars(load(tmp_path / "m"))) == repr(vars(clone(model)))


@pytest.mark.parametrize(
    ("fixture", "field", "edit"),
    [
        ("forest", "trees_.links", make_assignment((0, 1), 10**6)),
        ("forest", "trees_.links", make_assignment((0, 1), -(2**31))),
        ("forest", "trees_.links", make_assignment((0, 0), 10)),
        ("forest", "trees_.links", make_assignment((0, 0), -1)),
        ("forest", "trees_.links", make_cycle),
        ("forest", "trees_.links", set_leaf_output),
        ("forest", "trees_.links", link_leaf_to_split),
        ("forest", "trees_.links", lambda links: links[:-1]),
        ("forest", "trees_.links", lambda links: links.astype(np.int64)),
        ("forest", "trees_.roots", make_assignment(-1, 10**6)),
        ("forest", "trees_.roots", make_assignment(1, 0)),
        ("boost", "n_rounds_", make_assignment(0, 10**6)),
        ("network-boost", "hidden_", lambda weights: weights[:, :-1]),
        ("chip", "voting_edges_.edges", make_assignment((0, 0), 18)),
        ("chip", "voting_edges_.endpoints", lambda endpoints: endpoints[:, :-1]),
        ("chip", "voting_edges_.runs", make_assignment((-1, 0), 35)),
        ("chip", "voting_edges_.runs", make_assignment((0, 2), 3)),
        ("chip", "voting_edges_.runs", make_assignment((0, 4), 2)),
        ("mixture", "components_", make_assignment(0, 18)),
        ("mixture", "class_starts_", make_assignment(1, 1000)),
        ("logistic", "coef_", lambda coef: coef[:, :-1]),
        ("logistic", "coef_", lambda coef: coef.astype(np.float32)),
        ("logistic", "scaling_.input_indices", make_assignment(0, 8)),
        ("logistic", "scaling_.output_indices", make_assignment(0, -1)),
        ("gabriel", "class_order_", make_assignment(0, 3)),
        ("gabriel", "laplace.bias", lambda bias: bias[:-1]),
        ("auto", "blend_.weights", lambda weights: weights[:-1]),
        ("kernel-svm", "dual_coef_", lambda coef: coef[:, :-1]),
        ("spline", "members_", make_assignment(0, 3)),
        ("spline", "boundaries_.axes", lambda axes: axes[:, :1]),
        ("spline", "boundaries_.knots", lambda knots: knots[..., :0]),
    ],
)
def test_invalid_array_is_rejected_by_name(fixture, field, edit, tmp_path):
    file = EditableFile(fixture, tmp_path)
    file.edit_array(field, edit)
    file.assert_rejected(field)


@pytest.mark.parametrize("field", ["trees_", "trees_.values", "n_features_in_", "max_depth"])
def test_missing_field_is_rejected_by_name(field, tmp_path):
    file = EditableFile("forest", tmp_path)
    field_nodes, name = file.find_field(field)
    del field_nodes[name]
    file.assert_rejected(field)


def test_file_without_an_optional_field_loads_its_default(tmp_path, monkeypatch):
    file = EditableFile("logistic", tmp_path)
    declared = STORED_TYPES["LogisticClassifier"].fields
    monkeypatch.setitem(declared, "later_", fields.optional(fields.NUMBER, 0.5))
    monkeypatch.setitem(declared, "C", fields.parameters(C=7.0)["C"])
    del file.find_field("C")[0]["C"]
    model = file.reload()[-1]
    assert (model.later_, model.C) == (0.5, 7.0)


def test_invalid_model_is_rejected_before_writing(tmp_path):
    model = TableEncoder().fit([[0.5], [1.5]])
    model.n_features_in_ = 2
    with pytest.raises(ValueError, match=r"model\.columns_ must have size 2"):
        save(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_loading_imports_only_the_types_in_the_file():
    code = "import sys, marginkit; marginkit.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", code, FIXTURES / "format_1" / "logistic.model"]
    modules = subprocess.check_output(command, text=True)
    assert "marginkit.classifiers.logistic" in modules
    assert not re.findall(
        r"marginkit\.(?:automl|graph|workflow|classifiers\.(?:svm|trees))", modules
    )
