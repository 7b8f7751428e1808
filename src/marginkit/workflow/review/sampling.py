"""The choice of rows to review: the top suspects, and a random sample of the other rows."""

import numpy as np
import pandas as pd

from marginkit.runtime.types import Floats

_SUSPECT_FRACTION = 1 / 3


def select_review_rows(audit: pd.DataFrame, n_rows: int, seed: int) -> pd.DataFrame:
    """Return `is_sampled` and `inclusion_probability` of the selected rows, in random order.

    `audit` has the columns `given` and `suspicion`. A row's inclusion probability is inversely
    proportional to the square root of its class size, so that the sample covers rare classes.
    """
    rng, n_rows = np.random.default_rng(seed), min(n_rows, len(audit))
    n_suspects = int(_SUSPECT_FRACTION * n_rows) if n_rows < len(audit) else 0
    ranked = audit.sort_values("suspicion", ascending=False, kind="stable")
    # Systematic sampling along the classes and their suspicion stratifies the sample by both.
    labels = ranked["given"].iloc[n_suspects:].sort_values(kind="stable")
    class_sizes = labels.map(labels.value_counts()).to_numpy(float)
    probabilities = _scale_probabilities(class_sizes**-0.5, n_rows - n_suspects)
    points = rng.random() + np.arange(n_rows - n_suspects)
    indices = np.searchsorted(probabilities.cumsum()[:-1], points, "right")
    suspects = {"is_sampled": False, "inclusion_probability": 1.0}
    sample = {"is_sampled": True, "inclusion_probability": probabilities[indices]}
    rows = pd.concat(
        [
            pd.DataFrame(suspects, ranked.index[:n_suspects]),
            pd.DataFrame(sample, labels.index[indices]),
        ]
    )
    return rows.sample(frac=1, random_state=rng)


def _scale_probabilities(sizes: Floats, total: int) -> Floats:
    """Return probabilities that sum to `total`, proportional to `sizes` where they are below 1.

    >>> _scale_probabilities(np.array([8.0, 1.0, 1.0]), 2).tolist()
    [1.0, 0.5, 0.5]
    """
    probabilities = sizes * total / sizes.sum()
    while (probabilities > 1 + 1e-9).any():
        is_certain = probabilities >= 1
        scale = (total - is_certain.sum()) / sizes[~is_certain].sum()
        probabilities = np.where(is_certain, 1, sizes * scale)
    return np.minimum(probabilities, 1)
