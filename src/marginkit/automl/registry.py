"""The model registry: a name means the same estimator in every command and knowledge base.

Importing this module imports neither NumPy nor pandas, so that help text can list the names.
"""

from importlib import import_module
from typing import Any, NamedTuple

lazy from marginkit.core.validation import check_choice


class ModelSpec(NamedTuple):
    """An estimator's import path and constructor arguments; `str` gives the Python expression."""

    module: str
    estimator: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.module}.{self.estimator}({arguments})"


MODEL_SPECS = {
    "auto": ModelSpec("marginkit", "AutoClassifier", {}),
    "gabriel": ModelSpec("marginkit", "GabrielClassifier", {}),
    "chipclass": ModelSpec("marginkit", "ChipClassifierCV", {}),
    "boost": ModelSpec("marginkit", "EmphasisBoostClassifier", {}),
    "svm": ModelSpec("marginkit", "RebalancedSVCCV", {}),
    "moving-points": ModelSpec("marginkit", "MovingPointsClassifier", {}),
    "spline": ModelSpec("marginkit", "SplineMovingPointsClassifier", {}),
    "forest": ModelSpec("marginkit", "ForestClassifier", {}),
    "extra-trees": ModelSpec("marginkit", "ForestClassifier", {"kind": "extra"}),
    "logistic": ModelSpec("marginkit", "LogisticClassifier", {}),
    "random-forest": ModelSpec("sklearn.ensemble", "RandomForestClassifier", {}),
    "gradient-boosting": ModelSpec("sklearn.ensemble", "HistGradientBoostingClassifier", {}),
    "rbf-svc": ModelSpec("sklearn.svm", "SVC", {}),
    "knn": ModelSpec(
        "sklearn.neighbors", "KNeighborsClassifier", {"n_neighbors": 15, "weights": "distance"}
    ),
    "naive-bayes": ModelSpec("sklearn.naive_bayes", "GaussianNB", {}),
    "decision-tree": ModelSpec("sklearn.tree", "DecisionTreeClassifier", {"min_samples_leaf": 5}),
}
#: The models that `marginkit.save` can write.
SAVEABLE_MODELS = tuple(name for name, spec in MODEL_SPECS.items() if spec.module == "marginkit")
#: The models that a knowledge base scores. "auto" is excluded because it consults one.
KNOWLEDGE_MODELS = tuple(name for name in MODEL_SPECS if name != "auto")


def make_model(name: str) -> Any:
    """Return a new estimator. "auto" takes a raw table, and the others an encoded one.

    >>> make_model("naive-bayes")
    GaussianNB()
    """
    check_choice("model", name, MODEL_SPECS)
    spec = MODEL_SPECS[name]
    return getattr(import_module(spec.module), spec.estimator)(**spec.arguments)
