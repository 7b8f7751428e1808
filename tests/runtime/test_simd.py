import numba
import numpy as np

from marginkit.runtime import simd


@numba.njit
def compute_exp_and_sqrt(values, out):
    for index in range(len(values)):
        vector = simd.load_vector(values, index)
        simd.store_vector(out[0], index, simd.vector_exp(vector))
        simd.store_vector(out[1], index, simd.vector_sqrt(simd.vector_max(vector, 0.0)))


def test_exp_and_sqrt_match_numpy():
    values = np.random.default_rng(0).uniform(-800, 700, (200, simd.WIDTH_F64))
    values[0, :3] = 0, -np.inf, 1e-300
    out = np.empty((2, *values.shape))
    compute_exp_and_sqrt(values, out)
    np.testing.assert_allclose(out[0], np.exp(np.maximum(values, -708)), rtol=1e-15)
    np.testing.assert_array_equal(out[1], np.sqrt(np.maximum(values, 0)))
