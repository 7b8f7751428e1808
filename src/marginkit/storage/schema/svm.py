"""The stored types of the support vector machines."""

from typing import Any

import numpy as np

from marginkit.storage.schema import fields as f


def _check_solution(model: Any, path: str, sizes: f.Sizes) -> None:
    kernel_names = ("support_", "support_vectors_", "dual_coef_")
    for name in ("coef_",) if model.kernel_ is None else kernel_names:
        f.require(hasattr(model, name), f"{path}.{name}", "be present")


_SVM = {
    **f.parameters("loss kernel gamma degree coef0 sample_shares tol max_iter random_state n_jobs"),
    **f.CLASSIFIER,
    **f.HELD_OUT,
    "kernel_": f.nullable(f.nested("Kernel", "features")),
    "n_iter_": f.INTEGER,
    "intercept_": f.floats("outputs"),
    "coef_": f.optional(f.floats("outputs features")),
    "support_": f.optional(f.indices("vectors", into="samples")),
    "support_vectors_": f.training_rows(
        f.optional(f.array(np.float64, "vectors features", accept_sparse=True))
    ),
    "dual_coef_": f.optional(f.floats("outputs vectors")),
}

RebalancedSVC = f.StoredType(
    f.parameters("balance C"), _SVM, threshold_=f.floats("outputs"), check=_check_solution
)
RebalancedSVCCV = f.StoredType(
    f.parameters("balances Cs cv scoring"),
    _SVM,
    balances_=f.floats("balances"),
    Cs_=f.floats("Cs"),
    cv_scores_=f.floats("balances Cs"),
    balance_=f.NUMBER,
    C_=f.NUMBER,
    best_score_=f.NUMBER,
    calibration_=f.CALIBRATION,
    check=_check_solution,
)
Kernel = f.StoredType(
    name=f.choice("rbf", "poly"),
    gamma=f.NUMBER,
    degree=f.size_of("_"),
    coef0=f.NUMBER,
    center=f.nullable(f.floats("features")),
    module="marginkit.classifiers.svm.nonlinear",
)
