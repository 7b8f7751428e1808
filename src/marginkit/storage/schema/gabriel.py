"""The stored types of `GabrielClassifier`."""

from typing import Any

from marginkit.storage.schema import fields as f


def _check_ensemble(ensemble: Any, path: str, sizes: f.Sizes) -> None:
    has_vote = ensemble.neighbors is not None
    f.require(sizes["members"] in (2, 2 + has_vote), f"{path}.weights", "have one entry per member")
    f.require(ensemble.scaler.knots.size or not has_vote, f"{path}.scaler.knots", "not be empty")
    f.require(len(ensemble.laplace.centers) > 0, f"{path}.laplace.centers", "not be empty")
    f.require(len(ensemble.gaussian.centers) > 0, f"{path}.gaussian.centers", "not be empty")


_DISTANCE = {
    "scales": f.floats("features"),
    "centers": f.floats("centers features"),
    "power": f.choice(1, 2),
}

GabrielClassifier = f.StoredType(
    f.parameters("h class_weight n_jobs"),
    f.CLASSIFIER,
    f.HELD_OUT,
    ensemble_=f.nested("GabrielEnsemble", "features classes neighbors"),
    class_order_=f.indices("classes", into="classes"),
    calibration_=f.CALIBRATION,
    neighbor_indices_=f.unsaved(f.indices("neighbors", into="samples")),
    centers_=f.unsaved(f.indices("_", into="samples")),
    feature_importances_=f.floats("features"),
    transient=("examples_",),
)
GabrielEnsemble = f.StoredType(
    scaler=f.nested("FeatureScaler", "features"),
    laplace=f.nested("RBFNetwork", "features classes"),
    gaussian=f.nested("RBFNetwork", "features classes"),
    neighbors=f.training_rows(
        f.nullable(f.nested("NeighborModel", "features classes", centers="neighbors"))
    ),
    weights=f.floats("members"),
    module="marginkit.classifiers.gabriel.ensemble",
    check=_check_ensemble,
)
FeatureScaler = f.StoredType(
    f.repeat("center scale reference_values", f.floats("features")),
    f.repeat("knots ranks_at_knots", f.floats("features knots")),
    module="marginkit.classifiers.gabriel.scaling",
)
RBFNetwork = f.StoredType(
    _DISTANCE,
    weights=f.floats("centers classes"),
    bias=f.floats("classes"),
    module="marginkit.classifiers.gabriel.ridge",
)
NeighborModel = f.StoredType(
    _DISTANCE,
    class_weights=f.floats("centers classes"),
    module="marginkit.classifiers.gabriel.neighbors",
)
