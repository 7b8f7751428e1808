"""The models that `AutoClassifier` may blend: their parameters, costs and prior weights."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from marginkit.classifiers.gradient import BaggedBoostClassifier
from marginkit.classifiers.trees.compact_forest import CompactForestClassifier

_REGRET_DECAY = 0.2  # a prior weight is multiplied by exp(-_REGRET_DECAY * expected regret)
_MIDPOINT_ROWS = 5000  # at this size, the prior weights are between those of small and large tables
_MIN_PRIOR_WEIGHT = 0.03
PRIMARY_MODEL = "gabriel"  # always fitted, and first, because it provides the explanations


class Member(NamedTuple):
    name: str
    model: str  # its name in the registry and the knowledge base
    params: dict[str, Any]
    prior_weight: float
    cost: float  # estimated from the table's shape, in about CPU seconds
    expected_regret: float = np.nan  # known only with a knowledge base
    estimator: Any = None  # the class to fit, if it is not the registry's

    def get_skip_reason(self, remaining_budget: float) -> str | None:
        """Return the reason not to fit this member, or None."""
        if self.name == PRIMARY_MODEL:
            return None
        if self.prior_weight < _MIN_PRIOR_WEIGHT:
            return "not recommended"
        return "over the budget" if self.cost > remaining_budget else None


def make_candidates(n_rows: int, n_columns: int, n_classes: int) -> list[Member]:
    """Return the members for an encoded table, with prior weights that depend on its shape only."""
    size = n_rows / (n_rows + _MIDPOINT_ROWS)  # from 0 (small) to 1 (large)
    n_trees = int(np.clip(1.5e6 // n_rows, 50, 150))
    n_outputs, rank = 1 if n_classes == 2 else n_classes, min(n_rows, n_columns)
    million_values = n_rows * (n_columns + 20) / 1e6
    gabriel_cost = 0.02 + 1.5 * min(n_rows / 4000, 1) ** 1.5 + 0.5 * million_values
    logistic_cost = 0.01 + million_values * n_outputs * (0.03 + rank / 2000)
    forest_cost = 0.02 + million_values * n_trees / 150
    boost_cost = (0.1 + 3 * million_values) * (1 + n_outputs / 4) / 1.25
    extra, forest = {"n_estimators": n_trees}, {"kind": "random", "n_estimators": 2 * n_trees // 3}
    boost = {"max_size": int(np.clip(12 * n_rows, 50_000, 300_000) * n_outputs**0.7)}
    random_boost = boost | {"max_leaves": 64, "n_thresholds": 1, "learning_rate": 0.1}
    make_forest = partial(Member, cost=forest_cost, estimator=CompactForestClassifier)
    make_boost = partial(Member, cost=boost_cost, estimator=BaggedBoostClassifier)
    return [
        Member(PRIMARY_MODEL, "gabriel", {}, 6, gabriel_cost),
        Member("logistic", "logistic", {}, 1 - size / 2, logistic_cost),
        make_forest("extra-trees", "extra-trees", extra, 3.2 * (1 - size**8)),
        make_forest("smooth forest", "forest", forest, (1 - size) ** 2),
        make_boost("random boost", "boost", random_boost, 4 * size**1.4),
        make_boost("boost", "boost", boost, 4 * size**2),
    ]


def reweight_members(members: list[Member], regrets: dict[str, float]) -> list[Member]:
    """Discount the prior weights by expected regret, and sort by them, the primary model first."""
    default = np.mean([regrets[m.model] for m in members if m.model in regrets] or 0)
    expected = np.array([regrets.get(member.model, default) for member in members])
    weights = np.array([m.prior_weight for m in members]) * np.exp(-_REGRET_DECAY * expected)
    weights /= weights.sum()
    members = [
        member._replace(prior_weight=weight, expected_regret=regrets.get(member.model, np.nan))
        for member, weight in zip(members, weights, strict=True)
    ]
    return sorted(members, key=lambda member: (member.name != PRIMARY_MODEL, -member.prior_weight))
