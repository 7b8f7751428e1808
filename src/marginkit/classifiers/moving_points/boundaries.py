"""Trained boundaries, stacked in arrays. A hyperplane is a surface with no splines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marginkit.runtime.types import Array, Floats


class PointBoundaries(NamedTuple):
    """A row's displacement is its normal coordinate minus the offset and the tangent splines."""

    origins: Floats  # (n_boundaries, n_dimensions)
    axes: Floats  # (n_boundaries, 1 + n_splines, n_dimensions), the normal first
    offsets: Floats  # (n_boundaries,)
    knots: Floats  # (n_boundaries, n_splines, 3, n_knots): positions, values and slopes
    control_points: Floats  # (n_boundaries, n_dimensions, n_dimensions); empty for splines

    def select_boundaries(self, indices: Array) -> PointBoundaries:
        return PointBoundaries(*(field[indices] for field in self))


class TrainingResult(NamedTuple):
    """One trained boundary for each coordinate frame of a binary subproblem."""

    boundaries: PointBoundaries
    margins: Floats  # (n_frames,); a vote is a displacement divided by this
    errors: Floats  # (n_frames, max_epochs + 1), NaN once training has stopped


def concatenate_boundaries(parts: Sequence[PointBoundaries]) -> PointBoundaries:
    return PointBoundaries(*map(np.concatenate, zip(*parts, strict=True)))
