"""The stored types of the moving-points classifiers."""

from typing import Any

from marginkit.storage.schema import fields as f


def _check_boundaries(record: Any, path: str, sizes: f.Sizes) -> None:
    f.require(
        sizes["axes"] == sizes["splines"] + 1, f"{path}.axes", "have one axis more than splines"
    )
    f.require(sizes["knots"] > 0, f"{path}.knots", "have at least one knot")


def _check_planes(model: Any, path: str, sizes: f.Sizes) -> None:
    f.bind_shape(model.projection_.shape, "boundaries _", f"{path}.projection_", sizes)


def _check_splines(model: Any, path: str, sizes: f.Sizes) -> None:
    n_projections = sizes["members"] * sizes["dimensions"]
    f.bind_shape(model.projection_.shape, f"{n_projections} _", f"{path}.projection_", sizes)


_MOVING_POINTS = {
    **f.parameters("margin tension learning_rate decay patience max_epochs batch_size max_step"),
    **f.parameters("class_weight random_state n_jobs"),
    **f.CLASSIFIER,
    **f.HELD_OUT,
    "code_matrix_": f.array(bool, "subproblems 2 classes"),
    "scaling_": f.nested("PointScaling", "features selected"),
    "member_projections_": f.floats("members dimensions selected"),
    "boundaries_": f.nested("PointBoundaries", "boundaries dimensions"),
    "members_": f.indices("boundaries", into="members"),
    "subproblem_indices_": f.indices("boundaries", into="subproblems"),
    "weights_": f.floats("boundaries"),
    "projection_": f.floats("projections features"),
    "offsets_": f.floats("projections"),
    "error_curves_": f.floats("_ epochs"),
    "error_curve_": f.floats("epochs"),
    "n_iter_": f.INTEGER,
}

MovingPointsClassifier = f.StoredType(
    f.parameters("n_planes init voting"), _MOVING_POINTS, check=_check_planes
)
SplineMovingPointsClassifier = f.StoredType(
    f.parameters("n_control_points spline step_scaling n_members"),
    _MOVING_POINTS,
    check=_check_splines,
)
PointScaling = f.StoredType(
    center=f.floats("features"),
    column_indices=f.indices("selected", into="features"),
    scale=f.floats("selected"),
    module="marginkit.classifiers.moving_points.columns",
)
PointBoundaries = f.StoredType(
    origins=f.floats("boundaries dimensions"),
    axes=f.floats("boundaries axes dimensions"),
    offsets=f.floats("boundaries"),
    knots=f.floats("boundaries splines 3 knots"),
    control_points=f.floats("boundaries _ dimensions"),
    module="marginkit.classifiers.moving_points.boundaries",
    check=_check_boundaries,
)
