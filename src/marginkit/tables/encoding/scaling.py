"""Imputing, clipping and standardizing numeric inputs: numeric columns, and the parts of dates."""

from typing import NamedTuple

import numpy as np

from marginkit.runtime.types import Bools, Floats, Ints

_MIN_ROWS_FOR_OUTLIERS = 20
_MAX_OUTLIER_FRACTION = 0.2  # of the rows
_MAX_OUTLIER_GROUPS = 4
_OUTLIER_MARGIN = 0.1  # of the inliers' range; it lets a tree still separate the outliers
_EXTRAPOLATION_MARGIN = 3  # standard deviations beyond the training range


class Scaling(NamedTuple):
    """How the numeric inputs become output features."""

    input_indices: Ints  # of the inputs that are not constant
    output_indices: Ints  # of their features
    fill_values: Floats
    center: Floats
    scale: Floats
    missing_input_indices: Ints  # of the inputs that have a missing indicator
    missing_output_indices: Ints  # of their indicators
    bounds: Floats | None = None  # the lower and upper limits, of shape (2, n_inputs)

    def write_features(self, inputs: Floats, output: Floats) -> None:
        """Write the features of `inputs`, of shape (n_inputs, n_rows), into `output`'s columns."""
        output[:, self.missing_output_indices] = np.isnan(inputs[self.missing_input_indices]).T
        values = inputs[self.input_indices].T
        np.copyto(values, self.fill_values, where=np.isnan(values))
        if self.bounds is not None:
            np.maximum(values, self.bounds[0], out=values)
            np.minimum(values, self.bounds[1], out=values)
        values -= self.center
        values /= self.scale
        output[:, self.output_indices] = values


class InputStatistics(NamedTuple):
    """One entry for each numeric input."""

    sorted_values: Floats  # NaN last; outliers are clipped
    n_present: Ints
    n_distinct: Ints
    is_integer: Bools
    fill_values: Floats
    center: Floats
    scale: Floats
    bounds: Floats


def compute_statistics(inputs: Floats) -> InputStatistics:
    """Summarize each row of an array of shape (n_inputs, n_rows), in which NaN means missing.

    An input is standardized after clipping outliers and median imputation. One with two values is
    mapped to 0 and 1 instead. Sums run over sorted values, so they do not depend on the row order.
    """
    values = np.array(inputs, order="C")
    values.sort()
    indices, is_missing = np.arange(len(values)), np.isnan(values)
    n_present = values.shape[1] - is_missing.sum(axis=1)
    n_distinct = (values[:, 1:] > values[:, :-1]).sum(axis=1) + (n_present > 0)
    buffer = np.floor(values)
    is_integer = (buffer == values).sum(axis=1) == n_present
    outlier_bounds = _clip_outliers(values, n_present, n_distinct, buffer)
    minimum, maximum = values[:, 0], values[indices, n_present - 1]
    low_median, high_median = values[indices, (n_present - 1) // 2], values[indices, n_present // 2]
    median = np.where(n_distinct > 2, low_median / 2 + high_median / 2, low_median)
    # Relative to the median and divided by the largest deviation, no sum overflows or cancels.
    max_deviation = np.where(n_distinct > 1, np.maximum(maximum - median, median - minimum), 1.0)
    deviations = np.subtract(values, median[:, None], out=buffer)
    deviations /= max_deviation[:, None]
    deviations[is_missing] = 0.0
    mean = deviations.mean(axis=1)
    deviations -= mean[:, None]
    std = np.sqrt(np.square(deviations, out=buffer).mean(axis=1))
    center = np.where(n_distinct > 2, median + mean * max_deviation, minimum)
    scale = np.where(n_distinct > 2, std * max_deviation, max_deviation)
    # In whole standard deviations, so that the bounds do not reveal the extreme training values.
    with np.errstate(all="ignore"):
        extents = np.ceil(np.abs([minimum - center, maximum - center]) / scale)
        bounds = center + [[-1], [1]] * (extents + _EXTRAPOLATION_MARGIN) * scale
    bounds = np.where(np.isfinite(outlier_bounds), outlier_bounds, bounds)
    return InputStatistics(values, n_present, n_distinct, is_integer, median, center, scale, bounds)


@np.errstate(over="ignore")
def _clip_outliers(values: Floats, n_present: Ints, n_distinct: Ints, buffer: Floats) -> Floats:
    """Clip each sorted row in place. Return the bounds, which are infinite without outliers."""
    bounds = np.full((2, len(values)), [[-np.inf], [np.inf]])
    gaps = np.subtract(values[:, 1:], values[:, :-1], out=buffer[:, 1:])
    ranges = values[np.arange(len(values)), n_present - 1] - values[:, 0]
    has_gap = np.fmax.reduce(gaps, axis=1, initial=0) > ranges / 3
    for index in np.flatnonzero(has_gap & (n_distinct > 2) & (n_present >= _MIN_ROWS_FOR_OUTLIERS)):
        bounds[:, index] = _find_outlier_bounds(values[index, : n_present[index]])
        np.clip(values[index], *bounds[:, index], out=values[index])
    return bounds


def _find_outlier_bounds(sorted_values: Floats) -> tuple[float, float]:
    """Return the bounds for the few values that a gap of several ranges separates from the rest.

    The tail of a skewed distribution has no such gap, and is left as it is.
    """
    n_rows = len(sorted_values)
    starts = np.flatnonzero(np.r_[True, sorted_values[1:] > sorted_values[:-1], True])
    uniques = sorted_values[starts[:-1]]
    gaps = np.diff(uniques)
    min_distinct = max(len(uniques) - max(_MAX_OUTLIER_GROUPS, len(uniques) // 50), 2)
    first, last, bounds = 0, len(uniques) - 1, (-np.inf, np.inf)
    for _ in range(_MAX_OUTLIER_GROUPS):
        split = first + int(gaps[first:last].argmax())  # the smaller side of it is removed
        if 2 * starts[split + 1] < starts[first] + starts[last + 1]:
            first = split + 1
        else:
            last = split
        n_inliers, n_distinct = starts[last + 1] - starts[first], last - first + 1
        if n_distinct < min_distinct or n_inliers < (1 - _MAX_OUTLIER_FRACTION) * n_rows:
            break
        width = uniques[last] - uniques[first]
        if gaps[split] > (2 + 30 / n_distinct) * width:  # few values have wide gaps by chance
            margin = _OUTLIER_MARGIN * width
            bounds = (
                uniques[first] - margin if first else -np.inf,
                uniques[last] + margin if last < len(gaps) else np.inf,
            )
    return bounds
