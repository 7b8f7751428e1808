"""Prediction by RBF networks in float32: distance, exponential and weights in one pass.

Each SIMD lane holds one row, so a row's scores do not depend on its batch. Coordinates are taken
relative to a typical center, which makes the centers of a one-hot table sparse. Only the nonzero
coordinates of a center `c` are then visited, by these identities:

    |x - c|^2 = |x|^2 + |c|^2 - 2 sum(x c)
    |x - c|_1 = |x|_1 + |c|_1 - 2 sum(min(max(sign(c) x, 0), |c|))
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from marginkit.classifiers.gabriel.ridge import RBFNetwork
from marginkit.classifiers.gabriel.scaling import MAX_Z_SCORE, FeatureScaler
from marginkit.runtime.jit import as_c_contiguous, exact_kernel, inline_kernel
from marginkit.runtime.simd import (
    WIDTH_F32,
    Vector,
    broadcast_scalar,
    empty_aligned,
    load_vector,
    store_vector,
    vector_max,
    vector_min,
    vector_sqrt,
)
from marginkit.runtime.types import Array, Floats

_TILE_ROWS = 2 * WIDTH_F32  # two vectors: 8 registers in AVX2, enough to hide the latency of a sum
_CHUNK_CENTERS = 32  # their activations stay in the L1 cache
_MIN_EXPONENT = -60.0  # of 2; prevents slow subnormal numbers
_ROUNDING_CONSTANT = 1.5 * 2**23  # adding this leaves the nearest integer in a float32's low bits
_EXP2_COEFFICIENTS = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef
)


class PackedNetwork(NamedTuple):
    """An `RBFNetwork` in float32, with sparse centers, and distances as exponents of 2."""

    power: int
    scales: Array
    origin: Array
    center_offsets: Array  # CSR: where each center's coordinates start
    columns: Array  # for power 1, a negative coordinate has its column plus n_columns
    coordinates: Array  # for power 1, their magnitudes
    half_norms: Array
    weights: Array  # (n_classes, n_centers), or one row for two classes, whose scores are opposite
    bias: Floats


def pack_network(network: RBFNetwork, weight: float) -> PackedNetwork:
    """Convert a network, and multiply its scores by `weight`."""
    factor = (2 * np.log2(np.e)) ** (1 / network.power)
    sample = np.sort(network.centers[:: len(network.centers) // 16 + 1], axis=0)
    origin = sample[len(sample) // 2]
    centers = as_c_contiguous((network.centers - origin) * factor, np.float32)
    is_nonzero = centers != 0
    columns = np.broadcast_to(np.arange(len(origin), dtype=np.uint32), centers.shape)[is_nonzero]
    coordinates = centers[is_nonzero]
    if network.power == 1:
        columns += (coordinates < 0) * np.uint32(len(origin))
        coordinates = np.abs(coordinates)
    n_outputs = 1 if len(network.bias) == 2 else len(network.bias)
    return PackedNetwork(
        power=network.power,
        scales=as_c_contiguous(network.scales * factor, np.float32),
        origin=as_c_contiguous(origin * factor, np.float32),
        center_offsets=np.append(0, is_nonzero.sum(axis=1).cumsum()).astype(np.uint64),
        columns=columns,
        coordinates=coordinates,
        half_norms=(np.abs(centers) ** network.power).sum(axis=1) / 2,
        weights=as_c_contiguous(weight * network.weights.T[:n_outputs], np.float32),
        bias=weight * network.bias,
    )


def compute_packed_scores(
    X: Floats, scaler: FeatureScaler, networks: Sequence[PackedNetwork]
) -> Floats:
    """Return the sum of the networks' scores for unscaled rows, of shape (n_rows, n_classes)."""
    n_tiles, n_outputs = -(-len(X) // _TILE_ROWS), len(networks[0].weights)
    tiles = empty_aligned(n_tiles, X.shape[1], _TILE_ROWS)
    _fill_tiles(as_c_contiguous(X), scaler.center, 1 / scaler.scale, tiles)
    features = empty_aligned(2 * X.shape[1], _TILE_ROWS)
    activations = empty_aligned(_CHUNK_CENTERS, _TILE_ROWS)
    totals = np.zeros((n_tiles, n_outputs, _TILE_ROWS), np.float32)
    for network in networks:
        _add_scores(tiles, network, features, activations, totals)
    scores = totals.transpose(1, 0, 2).reshape(n_outputs, n_tiles * _TILE_ROWS)[:, : len(X)]
    if len(networks[0].bias) == 2:
        scores = np.vstack([scores, -scores])
    return np.asarray(scores.T + sum(network.bias for network in networks))


@exact_kernel
def _fill_tiles(X: Floats, center: Floats, inverse_scale: Floats, tiles: Array) -> None:
    """Write `FeatureScaler.transform_values` in tiles, padding the last one with the last row."""
    for tile_index in range(len(tiles)):
        tile = tiles[tile_index]
        for lane in range(_TILE_ROWS):
            row = X[min(tile_index * _TILE_ROWS + lane, len(X) - 1)]
            for column in range(len(row)):
                tile[column, lane] = (row[column] - center[column]) * inverse_scale[column]
        for index in range(2 * X.shape[1]):
            z = vector_min(vector_max(load_vector(tile, index), -1e8), 1e8)
            store_vector(
                tile, index, z / vector_sqrt(z * z * (1 / (MAX_Z_SCORE * MAX_Z_SCORE)) + 1)
            )


@exact_kernel
def _add_scores(
    tiles: Array, network: PackedNetwork, features: Array, activations: Array, totals: Array
) -> None:
    """Add a network's scores to `totals`. `features` and `activations` are work arrays."""
    power, scales, origin, offsets, columns, coordinates, half_norms, weights, _ = network
    zero = broadcast_scalar(tiles, 0)
    for tile_index in range(len(tiles)):
        tile, total = tiles[tile_index], totals[tile_index]
        low_start = _fill_features(tile, 0, power, scales, origin, features) * -0.5
        high_start = _fill_features(tile, 1, power, scales, origin, features) * -0.5
        for first in range(0, len(half_norms), _CHUNK_CENTERS):
            n_centers = min(_CHUNK_CENTERS, len(half_norms) - first)
            for index in range(n_centers):
                center = np.uintp(first + index)
                low, high = low_start - half_norms[center], high_start - half_norms[center]
                if power == 1:
                    for entry in range(offsets[center], offsets[center + np.uintp(1)]):
                        position, value = 2 * np.intp(columns[entry]), coordinates[entry]
                        low = low + vector_min(value, load_vector(features, position))
                        high = high + vector_min(value, load_vector(features, position + 1))
                else:
                    for entry in range(offsets[center], offsets[center + np.uintp(1)]):
                        position, value = 2 * np.intp(columns[entry]), coordinates[entry]
                        low = low + load_vector(features, position) * value
                        high = high + load_vector(features, position + 1) * value
                store_vector(activations, 2 * index, low)
                store_vector(activations, 2 * index + 1, high)
            for index in range(2 * n_centers):
                exponents = vector_min(load_vector(activations, index), 0)
                store_vector(activations, index, _vector_exp2(vector_max(exponents, _MIN_EXPONENT)))
            for output in range(len(weights)):
                low = high = zero
                for index in range(n_centers):
                    weight = weights[output, np.uintp(first + index)]
                    low = low + load_vector(activations, 2 * index) * weight
                    high = high + load_vector(activations, 2 * index + 1) * weight
                store_vector(total, 2 * output, load_vector(total, 2 * output) + low)
                store_vector(total, 2 * output + 1, load_vector(total, 2 * output + 1) + high)


@inline_kernel
def _fill_features(
    tile: Array, half: int, power: int, scales: Array, origin: Array, features: Array
) -> Vector:
    """Write one half of a tile's rows in the network's coordinates, and return their norms."""
    norms = broadcast_scalar(tile, 0)
    for column in range(len(scales)):
        x = load_vector(tile, 2 * column + half) * scales[column] - origin[column]
        if power == 1:
            positive = vector_max(x, 0)
            store_vector(features, 2 * column + half, positive)
            store_vector(features, 2 * (column + len(scales)) + half, positive - x)
            norms = norms + (positive + (positive - x))
        else:
            store_vector(features, 2 * column + half, x)
            norms = norms + x * x
    return norms


def _define_exp2(_: Any, vector: Any) -> Any:
    """Raise 2 to float32 lanes between -126 and 127, with a relative error under 3e-7."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        float_type, integer_type = arguments[0].type, ir.VectorType(ir.IntType(32), WIDTH_F32)

        def make_constant(number: float) -> Any:
            return float_type([float(np.float32(number))] * WIDTH_F32)

        rounded = builder.fadd(arguments[0], make_constant(_ROUNDING_CONSTANT))
        nearest_integer = builder.fsub(rounded, make_constant(_ROUNDING_CONSTANT))
        fraction = builder.fsub(arguments[0], nearest_integer)
        series = make_constant(_EXP2_COEFFICIENTS[-1])
        for coefficient in _EXP2_COEFFICIENTS[-2::-1]:
            product = builder.fmul(series, fraction, flags=["contract"])
            series = builder.fadd(product, make_constant(coefficient), flags=["contract"])
        bits = builder.shl(builder.bitcast(rounded, integer_type), integer_type([23] * WIDTH_F32))
        return builder.bitcast(builder.add(builder.bitcast(series, integer_type), bits), float_type)

    return vector(vector), generate_code


_vector_exp2: Any = intrinsic(_define_exp2)
