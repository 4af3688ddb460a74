"""Exponentials and logarithms of SIMD vectors, with a relative error of a few times 1e-7."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .decorators import inline
from .simd import (
    SIMD_WIDTH,
    SimdVector,
    add_ulps_to_one,
    get_exponent,
    get_leading_power,
    get_mantissa,
    load,
    maximum,
    store,
)

LOG_ZERO = -1e30  # log(0), kept finite so that LOG_ZERO - LOG_ZERO is not NaN.

_LOG_TWO = math.log(2)
_SQRT_TWO = math.sqrt(2)
_ULPS_PER_BINADE = 2.0**23
_ULPS_TO_ZERO = -127 * _ULPS_PER_BINADE
# Polynomials that interpolate 2 ** (m - 1) at the Chebyshev points of [1, 2].
_CUBIC, _QUINTIC = (
    tuple(Chebyshev.interpolate(lambda m: 2 ** (m - 1), degree, (1, 2)).convert(kind=Polynomial).coef)
    for degree in (3, 5)
)


def allocate_class_table(n_rows: int, width: int, fill: float = 0.0) -> np.ndarray:
    """Return a float32 table with one column per class, aligned so that no load crosses a cache line."""
    buffer = np.zeros(n_rows * width + SIMD_WIDTH, np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % SIMD_WIDTH
    table = buffer[start : start + n_rows * width].reshape(n_rows, width)
    if fill:
        table[:] = fill
    return table


@inline
def _split_exp(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return p and m with e ** x = p * 2 ** (m - 1), read from the exponent and mantissa bits of one float32."""
    approximation = add_ulps_to_one(maximum(x * (_ULPS_PER_BINADE / _LOG_TWO), _ULPS_TO_ZERO))
    return get_leading_power(approximation), get_mantissa(approximation)


@inline
def exp(x: SimdVector) -> SimdVector:
    """Return e ** x for x below 88, and exactly 0 below -88."""
    (power, m) = _split_exp(x)
    c = _QUINTIC
    return power * (c[0] + m * (c[1] + m * (c[2] + m * (c[3] + m * (c[4] + m * c[5])))))


@inline
def approximate_exp(x: SimdVector) -> SimdVector:
    """Return e ** x with a relative error of about 1e-4, which suffices for a sampling weight."""
    (power, m) = _split_exp(x)
    c = _CUBIC
    return power * (c[0] + m * (c[1] + m * (c[2] + m * c[3])))


@inline
def log(x: SimdVector) -> SimdVector:
    """Return the natural logarithm of positive `x`."""
    exponent = get_exponent(x * _SQRT_TWO)
    nearest_power = get_leading_power(x * _SQRT_TWO)
    ratio = (x - nearest_power) / (x + nearest_power)
    square = ratio * ratio
    return exponent * _LOG_TWO + ratio * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inline
def log_add(a: SimdVector, b: SimdVector) -> SimdVector:
    """Return log(e ** a + e ** b)."""
    return maximum(a, b) + log(1.0 + exp(0.0 - maximum(a - b, b - a)))


@inline
def log_sum_rows(table: np.ndarray, first: int, stop: int, block: int) -> SimdVector:
    """Return log(sum(e ** table[first:stop])) for one block of classes."""
    max_log = load(table, first, block)
    for row in range(first + 1, stop):
        max_log = maximum(max_log, load(table, row, block))
    total = exp(load(table, first, block) - max_log)
    for row in range(first + 1, stop):
        total += exp(load(table, row, block) - max_log)
    return max_log + log(total)


@inline
def normalise_rows(table: np.ndarray, first: int, stop: int, block: int) -> None:
    """Normalise the log weights in `table[first:stop]` to log probabilities, for one block of classes."""
    log_total = log_sum_rows(table, first, stop, block)
    for row in range(first, stop):
        store(table, row, block, load(table, row, block) - log_total)


@inline
def add_to_block(table: np.ndarray, row: int, block: int, increment: SimdVector) -> None:
    """Add `increment` to `table[row, block : block + SIMD_WIDTH]`."""
    store(table, row, block, load(table, row, block) + increment)
