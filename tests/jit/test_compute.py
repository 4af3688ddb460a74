"""Vector arithmetic and random draws, against NumPy and SciPy."""

import numpy as np
import pytest
from monte_carlo import TOLERANCE, compute_frequency_z_score
from numba import njit
from scipy import stats

from skstructzero._jit.logspace import allocate_class_table, approximate_exp, exp, log, log_add
from skstructzero._jit.random import draw_log_gamma_vector, draw_log_gammas, split_counts
from skstructzero._jit.simd import SIMD_WIDTH, load, reduce_max, reduce_sum, scan_sum, splat, store
from skstructzero._models.household.cdf_tables import (
    allocate_cdf_draws,
    build_cdf_table,
    compute_cdf_width,
    draw_from_cdf_tables,
)


@njit
def evaluate_operations(x, out):
    values = load(x, 0, 0)
    store(out, 0, 0, exp(values))
    store(out, 1, 0, log(exp(values)))
    store(out, 2, 0, log_add(values, splat(1.0)))
    store(out, 3, 0, scan_sum(values))
    out[4, 0] = reduce_sum(values)
    out[4, 1] = reduce_max(values)
    store(out, 5, 0, approximate_exp(values))


@njit
def fill_with_log_gammas(rng, shape, out):
    half = len(out) // 2
    draw_log_gammas(rng, np.full(half, shape), np.zeros_like(out), (0, half), 0, out)
    for row in range(half, len(out)):
        store(out, row, 0, draw_log_gamma_vector(rng, splat(shape)))


@njit
def repeat_split_counts(rng, count, weights, table, out):
    for row in range(len(out)):
        for level in range(len(weights)):
            store(table, level, 0, splat(weights[level]))
        split_counts(rng, splat(count), table, len(weights))
        for level in range(len(weights)):
            store(out, row, level * SIMD_WIDTH, load(table, level, 0))


@njit
def build_and_sample_cdf_tables(search, weights, cdf_tables):
    for row in range(len(weights)):
        build_cdf_table(weights[row], cdf_tables[row, SIMD_WIDTH:])
    draw_from_cdf_tables(search, len(search.rows), cdf_tables, SIMD_WIDTH, weights.shape[1])


@pytest.mark.parametrize("scale", [0.01, 1, 75])
def test_simd_operations_match_numpy(scale):
    x = np.random.default_rng(0).uniform(-scale, scale, (1, SIMD_WIDTH)).astype(np.float32)
    out = allocate_class_table(6, SIMD_WIDTH)
    evaluate_operations(x, out)
    x = x[0].astype(float)
    np.testing.assert_allclose(out[0], np.exp(x), rtol=5e-7 + 2e-7 * scale)
    np.testing.assert_allclose(out[1:4], [x, np.logaddexp(x, 1), x.cumsum()], atol=5e-7 * (1 + scale))
    np.testing.assert_allclose(out[4, :2], [x.sum(), x.max()], atol=1e-6 * scale)
    np.testing.assert_allclose(out[5], np.exp(x), rtol=1.2e-4)


def test_exp_underflows_to_exact_zero():
    out = allocate_class_table(6, SIMD_WIDTH)
    evaluate_operations(np.repeat(np.float32([[-89, -1e4, -1e30, -np.inf]]), 4, axis=1), out)
    assert not out[[0, 5]].any()


@pytest.mark.parametrize("n_entries", [2, 8, 9, 16, 17, 256, 257, 700])
def test_inverse_cdf_sampling_matches_weights(n_entries):
    weights = np.random.default_rng(0).uniform(0.2, 1, (2, n_entries)).astype(np.float32)
    weights[1, ::2] = 0
    search = allocate_cdf_draws(200_000)
    search.rows[1::2] = 1
    build_and_sample_cdf_tables(search, weights, allocate_class_table(2, SIMD_WIDTH + compute_cdf_width(n_entries)))
    for row, row_weights in enumerate(weights.astype(float)):
        assert (
            compute_frequency_z_score(
                np.bincount(search.outcomes[row::2], minlength=n_entries), row_weights / row_weights.sum()
            )
            < TOLERANCE
        )


@pytest.mark.parametrize("shape", [0.001, 0.3, 1.0, 2.5, 40.0, 1e5])
def test_log_gammas_match_scipy_distribution(shape):
    out = allocate_class_table(20_000, SIMD_WIDTH)
    fill_with_log_gammas(np.random.default_rng(0), shape, out)
    bins = (stats.loggamma(shape).cdf(out.ravel().astype(float)) * 100).astype(int)
    assert compute_frequency_z_score(np.bincount(bins, minlength=100), np.full(100, 0.01)) < TOLERANCE


@pytest.mark.parametrize("count", [1, 9, 300, 1e6])
def test_split_counts_are_multinomial(count):
    weights = np.array([0.0, 0.2, 0.0, 0.5, 0.3, 0.0])
    out = allocate_class_table(500, 6 * SIMD_WIDTH)
    repeat_split_counts(np.random.default_rng(0), float(count), weights, allocate_class_table(13, SIMD_WIDTH), out)
    level_counts = out.reshape(-1, 6, SIMD_WIDTH).swapaxes(1, 2).reshape(-1, 6).astype(int)
    assert (level_counts.sum(axis=1) == count).all()
    assert compute_frequency_z_score(level_counts.sum(axis=0), weights) < TOLERANCE
    values = np.arange(int(count) + 1)
    assert (
        compute_frequency_z_score(
            np.bincount(level_counts[:, 3], minlength=len(values)), stats.binom.pmf(values, count, 0.5)
        )
        < TOLERANCE
    )
