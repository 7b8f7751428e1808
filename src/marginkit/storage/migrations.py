"""Conversion of older JSON trees to the current format, before any object is built."""

from typing import Any

# Both tables are keyed by the type's name in format 1.
_RENAMED_TYPES = {
    "Ballot": "SupportEdges",
    "ColumnEffects": "ColumnSummary",
    "Ensemble": "GabrielEnsemble",
    "Layout": "FileDialect",
    "ModelCard": "ModelMetadata",
    "Network": "RBFNetwork",
    "Views": "FeatureScaler",
    "Voters": "NeighborModel",
}
_RENAMED_FIELDS = {
    "AutoClassifier": {"rows_": "training_indices_"},
    "Ballot": {"ends": "endpoints", "unit": "scale", "lengths": "squared_lengths"},
    "Blend": {"shares": "weights"},
    "ChipClassifier": {"ballot_": "voting_edges_"},
    "ChipClassifierCV": {"ballot_": "voting_edges_"},
    "Column": {"levels": "categories", "pooled": "has_infrequent", "has_gaps": "has_missing"},
    "ColumnEffects": {"stand_ins": "reference_values"},
    "EmphasisBoostClassifier": {"starts_": "initial_scores_"},
    "Ensemble": {"views": "scaler", "voters": "neighbors", "shares": "weights"},
    "GabrielClassifier": {"class_places_": "class_order_", "voter_rows_": "neighbor_indices_"},
    "GabrielMixtureClassifier": {"log_heights_": "log_peak_densities_", "offsets_": "log_priors_"},
    "Kernel": {"centre": "center"},
    "ModelCard": {
        "model": "model_name",
        "layout": "dialect",
        "effects": "column_summary",
        "fingerprints": "row_hashes",
    },
    "MovingPointsClassifier": {
        "contests_": "subproblem_indices_",
        "sides_": "code_matrix_",
        "views_": "member_projections_",
    },
    "Network": {"centres": "centers"},
    "PointBoundaries": {"levels": "offsets", "anchors": "control_points"},
    "PointScaling": {"columns": "column_indices", "middle": "center", "unit": "scale"},
    "Scaling": {
        "series": "input_indices",
        "features": "output_indices",
        "fill": "fill_values",
        "centre": "center",
        "gap_series": "missing_input_indices",
        "gap_features": "missing_output_indices",
    },
    "SplineMovingPointsClassifier": {
        "contests_": "subproblem_indices_",
        "sides_": "code_matrix_",
        "views_": "member_projections_",
    },
    "TableEncoder": {"first_features_": "category_offsets_"},
    "TanhNetworkRegressor": {
        "centres_": "feature_means_",
        "scales_": "feature_scales_",
        "middle_": "target_center_",
        "reach_": "target_scale_",
    },
    "Views": {"centre": "center", "typical": "reference_values"},
    "Voters": {"centres": "centers", "ballots": "class_weights"},
}


def migrate_format_1(node: Any) -> Any:
    """Rewrite the ``marginkit`` nodes of format 1 as ``object`` nodes. Later formats have none."""
    match node:
        case {"marginkit": [type_name, arguments, attributes]}:
            renamed = _RENAMED_FIELDS.get(type_name, {})
            # Format 1 stored every instance attribute, including any that a user had attached.
            fitted = {name: item for name, item in attributes.items() if name.endswith("_")}
            fields = {renamed.get(name, name): item for name, item in (arguments | fitted).items()}
            if output_config := attributes.get("_sklearn_output_config"):
                fields["set_output"] = dict(output_config["dict"])["transform"]
            return {"object": [_RENAMED_TYPES.get(type_name, type_name), migrate_format_1(fields)]}
        case dict():
            return {key: migrate_format_1(item) for key, item in node.items()}
        case list():
            return [migrate_format_1(item) for item in node]
    return node
