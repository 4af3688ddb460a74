"""Reduces the terms in each record's sum by precomputing a product row for frequently co-occurring factors."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._jit.decorators import kernel
from ..._jit.logspace import add_to_block
from ..._jit.simd import SIMD_WIDTH, load, store

_MIN_RECORDS_PER_PRODUCT = 12  # Below this, updating a product costs more than it saves.
# Limits that keep the table in the CPU cache: on products per factor, and on that times the column count.
_MAX_PRODUCTS_PER_FACTOR = 600
_MAX_TOTAL_PRODUCTS = 20_000


class Products(NamedTuple):
    """Row `first_row + i` is the product of the two earlier rows `operands[i]`."""

    first_row: int
    operands: np.ndarray


def count_distinct_records(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of `codes` and their multiplicities, sorted by multiplicity."""
    key = np.zeros(len(codes), np.int64)
    n_keys = 1
    for column in codes.T:
        width = int(column.max()) + 2
        if n_keys * width >= 2**62:
            key = np.unique(key, return_inverse=True)[1]
            n_keys = len(codes)
        key = key * width + column + 1
        n_keys = n_keys * width
    _, first_indices, counts = np.unique(key, return_index=True, return_counts=True)
    order = np.argsort(counts, kind="stable")  # Helps branch prediction in the loop over copies.
    return codes[first_indices[order]], counts[order]


def merge_factors(rows: np.ndarray, first_row: int) -> tuple[np.ndarray, Products]:
    """Return equivalent factor rows with fewer terms, and the products that they refer to."""
    max_products = min(
        len(rows) // _MIN_RECORDS_PER_PRODUCT, _MAX_PRODUCTS_PER_FACTOR, _MAX_TOTAL_PRODUCTS // rows.shape[1]
    )
    terms = [rows[:, 0]]
    operands = [np.zeros((0, 2), np.int64)]
    next_row = first_row
    for term in rows.T[1:]:
        pair_indices, pairs = pd.factorize(terms[-1].astype(np.int64) << 32 | term)
        if len(pairs) > max_products:
            terms.append(term)
        else:
            terms[-1] = (next_row + pair_indices).astype(np.uint32)
            operands.append(np.column_stack(np.divmod(pairs, 2**32)))
            next_row += len(pairs)
    return np.column_stack(terms), Products(int(first_row), np.concatenate(operands).astype(np.uint32))


@kernel
def update_products(products: Products, log_factors: np.ndarray) -> None:
    """Recompute every product's row from its two operands."""
    for index in range(len(products.operands)):
        left, right = products.operands[index, 0], products.operands[index, 1]
        for block in range(0, log_factors.shape[1], SIMD_WIDTH):
            store(
                log_factors,
                products.first_row + index,
                block,
                load(log_factors, left, block) + load(log_factors, right, block),
            )


@kernel
def distribute_product_counts(products: Products, counts: np.ndarray) -> None:
    """Add each product's counts to its two operands, and reset them to 0."""
    for index in range(len(products.operands) - 1, -1, -1):
        left = products.operands[index, 0]
        right = products.operands[index, 1]
        row = products.first_row + index
        for block in range(0, counts.shape[1], SIMD_WIDTH):
            count = load(counts, row, block)
            add_to_block(counts, left, block, count)
            add_to_block(counts, right, block, count)
            store(counts, row, block, count * 0.0)
