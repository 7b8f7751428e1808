"""The stored types of forests, boosting and logistic regression."""

from typing import Any

import numpy as np

from marginkit.storage.schema import fields as f


def _check_trees(trees: Any, path: str, sizes: f.Sizes) -> None:
    """Require each link to point forward within its tree, so that traversal ends in bounds."""
    offsets = np.append(trees.roots, sizes["nodes"])
    tree_sizes = np.diff(offsets)
    f.require(offsets[0] == 0 and (tree_sizes > 0).all(), f"{path}.roots", "increase from 0")
    path, (columns, children) = f"{path}.links", trees.links.T
    is_split = children > 0
    limits = np.where(is_split, sizes.get("features", 0), sizes.get("outputs", 0))
    f.require((columns >= 0) & (columns < limits), path, "hold valid feature and output indices")
    targets = np.repeat(trees.roots, tree_sizes) + np.abs(children, dtype=np.int64)
    ends = np.repeat(offsets[1:], tree_sizes)
    is_forward = (targets > np.arange(len(targets))) & (targets + is_split < ends)
    f.require(is_forward | (children == 0), path, "point to later nodes of the same tree")
    f.require(~is_split[targets[children < 0]], path, "continue each leaf in another leaf")


def _check_compact_trees(trees: Any, path: str, sizes: f.Sizes) -> None:
    """Require every index that prediction follows to be in bounds."""
    offsets, n_splits = trees.offsets, trees.n_splits.astype(np.int64)
    n_offsets, limit = sizes["features"] + sizes["pairs"] + 1, sizes["thresholds"]
    f.bind_shape(offsets.shape, str(n_offsets), f"{path}.offsets", sizes)
    is_sorted = offsets[0] == 0 and offsets[-1] == limit and (np.diff(offsets) >= 0).all()
    f.require(is_sorted, f"{path}.offsets", f"ascend from 0 to {limit}")
    is_complete = len(n_splits) > 0 and n_splits.sum() == sizes["splits"]
    f.require(is_complete, f"{path}.n_splits", f"hold a tree or more, and sum to {sizes['splits']}")
    n_leaves = sizes["splits"] + len(n_splits)
    f.bind_shape(trees.values.shape, f"outputs {n_leaves}", f"{path}.values", sizes)
    positions = np.arange(sizes["splits"]) - np.repeat(np.cumsum(n_splits) - n_splits, n_splits)
    f.require(trees.split_leaves <= positions, f"{path}.split_leaves", "refer to existing leaves")


def _check_boosting(model: Any, path: str, sizes: f.Sizes) -> None:
    n_learners = len(model.estimators_) if model.trees_ is None else len(model.trees_.roots)
    n_rounds = model.n_rounds_.tolist()
    f.require(sum(n_rounds) == n_learners, f"{path}.n_rounds_", f"sum to {n_learners}")
    for name in ("emphases_", "edges_", "alphas_"):
        arrays = getattr(model, name) if len(n_rounds) > 1 else [getattr(model, name)]
        f.require(list(map(len, arrays)) == n_rounds, f"{path}.{name}", f"have lengths {n_rounds}")


def _check_network(model: Any, path: str, sizes: f.Sizes) -> None:
    f.bind_shape(model.hidden_.shape, f"hidden {sizes['features'] + 1}", f"{path}.hidden_", sizes)
    f.bind_shape(model.output_.shape, str(sizes["hidden"] + 1), f"{path}.output_", sizes)


def _make_per_output(field: f.Field) -> f.Field:
    """One value for two classes, otherwise a list with one per class."""
    per_class = f.collection(list, field, "outputs")
    return f.Field(
        lambda value, path, sizes: (field if sizes["outputs"] == 1 else per_class).validate(
            value, path, sizes
        )
    )


Trees = f.StoredType(
    values=f.floats("nodes"),
    links=f.array(np.int32, "nodes 2"),
    roots=f.indices("trees", into="nodes"),
    module="marginkit.classifiers.trees",
    check=_check_trees,
)
ForestClassifier = f.StoredType(
    f.parameters("kind n_estimators max_features min_samples_leaf max_depth"),
    f.parameters("class_weight random_state n_jobs"),
    f.CLASSIFIER,
    f.HELD_OUT,
    trees_=f.nested("Trees", "features", outputs="classes"),
    class_prior_=f.floats("classes"),
    class_weights_=f.floats("classes"),
    feature_importances_=f.floats("features"),
)
CompactTrees = f.StoredType(
    pairs=f.indices("pairs 2", into="features"),
    factors=f.floats("pairs"),
    thresholds=f.floats("thresholds"),
    offsets=f.indices("_"),
    n_splits=f.array(np.uint16, "trees"),
    split_leaves=f.array(np.uint16, "splits"),
    split_thresholds=f.indices("splits", into="thresholds", dtype=np.uint32),
    values=f.array(np.int16, "outputs _"),
    module="marginkit.classifiers.trees.compact",
    check=_check_compact_trees,
)
CompactForestClassifier = f.StoredType(
    f.parameters("kind n_estimators max_features random_state n_jobs"),
    f.CLASSIFIER,
    f.HELD_OUT,
    trees_=f.nested("CompactTrees", "features outputs"),
    class_prior_=f.floats("classes"),
    module="marginkit.classifiers.trees.compact_forest",
)
BaggedBoostClassifier = f.StoredType(
    f.parameters("max_leaves learning_rate n_thresholds max_size random_state n_jobs"),
    f.CLASSIFIER,
    f.HELD_OUT,
    trees_=f.nested("CompactTrees", "features outputs"),
    initial_logits_=f.floats("outputs"),
    leaf_unit_=f.NUMBER,
    module="marginkit.classifiers.gradient",
)
EmphasisBoostClassifier = f.StoredType(
    f.parameters("estimator emphasis n_estimators tol learning_rate subsample cuts cv"),
    f.parameters("emphasis_every max_depth min_samples_leaf max_features"),
    f.parameters("class_weight random_state n_jobs"),
    f.CLASSIFIER,
    f.HELD_OUT,
    initial_scores_=f.floats("outputs"),
    n_rounds_=f.indices("outputs"),
    emphases_=_make_per_output(f.floats("_")),
    edges_=_make_per_output(f.floats("_")),
    alphas_=_make_per_output(f.floats("_")),
    stop_reason_=_make_per_output(f.STRING),
    trees_=f.nullable(f.nested("Trees", "features outputs")),
    estimators_=f.collection(list, f.nested(None)),
    calibration_=f.CALIBRATION,
    feature_importances_=f.optional(f.floats("features")),
    check=_check_boosting,
)
TanhNetworkRegressor = f.StoredType(
    f.parameters("n_hidden n_epochs random_state"),
    f.INPUTS,
    f.repeat("feature_means_ feature_scales_", f.floats("features")),
    f.repeat("target_center_ target_scale_", f.NUMBER),
    hidden_=f.floats("hidden _"),
    output_=f.floats("_"),
    module="marginkit.classifiers.boosting",
    check=_check_network,
)
LogisticClassifier = f.StoredType(
    f.parameters("C class_weight"),
    f.CLASSIFIER,
    f.HELD_OUT,
    coef_=f.floats("outputs features"),
    intercept_=f.floats("outputs"),
    C_=f.NUMBER,
    feature_importances_=f.floats("features"),
)
