"""The options that choose an operating point."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

_GROUP = "Decision threshold (one objective)"
_Fraction = Annotated[
    float | None, Parameter(group=_GROUP, validator=validators.Number(gt=0, lte=1))
]
Positive = Annotated[
    str | None,
    Parameter(help="The class to find; by default the rarest.", allow_leading_hyphen=True),
]
Optimize = Annotated[
    Literal["balanced-accuracy", "f1", "accuracy"] | None,
    Parameter(
        group=_GROUP, help="The score to maximize; in training, balanced accuracy by default."
    ),
]
MinRecall = Annotated[
    _Fraction, Parameter(help="The fraction of the positive rows to find, such as 0.9.")
]
MinPrecision = Annotated[
    _Fraction, Parameter(help="The fraction of positive predictions that must be correct.")
]
CONFIDENCE = Parameter(
    group=_GROUP,
    help="The probability with which that recall or precision holds on new rows.",
    validator=validators.Number(gt=0, lt=1),
)
Cost = Annotated[
    tuple[str, ...],
    Parameter(
        group=_GROUP,
        help="LABEL=NUMBER: the cost of missing a row of that class. Other classes cost 1.",
        show_default=False,
        allow_leading_hyphen=True,
    ),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DecisionFlags:
    """The flags of `predict` and `evaluate` that override the model's operating point."""

    top: Annotated[
        int | None, Parameter(group=_GROUP, help="Predict exactly this many rows positive.")
    ] = None
    threshold: Annotated[
        float | None, Parameter(group=_GROUP, help="The lowest probability of a positive row.")
    ] = None
    optimize: Optimize = None
    min_recall: MinRecall = None
    min_precision: MinPrecision = None
    confidence: Annotated[float | None, CONFIDENCE] = None
    cost: Cost = ()
    positive: Annotated[
        Positive, Parameter(group=_GROUP, help="The class to find; by default the model's own.")
    ] = None
    coverage: Annotated[
        float | None,
        Parameter(
            group="Prediction sets",
            help="Add sets that hold the label for this fraction of each class, such as 0.9.",
        ),
    ] = None

    def to_keywords(self) -> dict[str, Any]:
        """Return the flags as keyword arguments of the library."""
        keywords = dict(vars(self))
        costs = dict(map(parse_cost, keywords.pop("cost")))
        return keywords | {"costs": costs or None}


DEFAULT_DECISION_FLAGS = DecisionFlags()


def parse_cost(text: str) -> tuple[str, float]:
    """Split a value of --cost into its label and number."""
    label, _, number = text.rpartition("=")
    with suppress(ValueError):
        if label and 0 < float(number) < math.inf:
            return label, float(number)
    raise ValueError(f"--cost takes a label and a number above 0, as in Yes=5, not {text!r}.")
