"""Design-based proportions and the test of independence, pooled over the imputations."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.column import NOT_APPLICABLE
from .._data.names import format_value, format_values
from .accumulator import CollectedEstimates, DomainEstimates
from .design import Design
from .intervals import compute_effective_size, compute_exact_interval
from .joint_tests import compute_independence_test
from .levels import ColumnLevels
from .linearisation import DomainPartition
from .request import Request
from .rubin import combine_estimates, compute_critical_value
from .svy_adapter import estimate_by_domain

_MAX_RESULT_ROWS = 2_000_000  # Each row is held in memory for every imputation.


def pool_proportions(request: Request, names: list[Hashable], drop_skipped: bool) -> Any:
    """Compute the result of `Imputations.proportions`."""
    columns = request.imputations.encode_levels(names, "columns")
    n_result_rows = len(request.domains) * sum(len(column.labels) for column in columns)
    if n_result_rows > _MAX_RESULT_ROWS:
        raise ValueError(
            f"{format_values([*names, *request.domains.names])} have so many levels that the result "
            f"would exceed the limit of {_MAX_RESULT_ROWS:,} rows."
        )
    request.check_covariance_size(len(columns), n_result_rows)
    kept_levels = [_find_kept_levels(column, drop_skipped) for column in columns]
    results = [
        DomainEstimates(request, [(column.name, label) for label in column.labels[is_kept]])
        for column, is_kept in zip(columns, kept_levels, strict=True)
    ]
    partitions: dict[bool, DomainPartition] = {}  # Shared by the columns that keep every row.
    previous = {}
    for imputation_index in range(len(request.imputations)):
        if request.domains.vary:
            partitions.clear()
        for column, is_kept, result in zip(columns, kept_levels, results, strict=True):
            if imputation_index == 0 or request.domains.vary or column.fills is not None:
                codes = column.get_completed_codes(imputation_index)
                counts_households = request.counts_households([column.name])
                if is_kept.all():
                    if counts_households not in partitions:
                        partitions[counts_households] = request.partition_rows(imputation_index, counts_households)
                    partition = partitions[counts_households]
                else:
                    partition = request.partition_rows(imputation_index, counts_households, is_kept[codes])
                    codes = np.maximum(np.cumsum(is_kept) - 1, 0)[codes]
                estimates = estimate_levels(request.design, codes, len(result.terms), partition, request.full_output)
                previous[column.name] = *estimates, partition
            result.append(*previous[column.name])

    parts = []
    for result in results:
        collected = result.collect()
        parts.append((collected.domains, result.terms, _pool_column(collected, request.rule, request.confidence)))
    table = request.domains.label_results(parts, ["column", "category"])
    return collected.attach_covariance(table, request) if request.full_output else table


def pool_independence_test(request: Request, names: list[Hashable], drop_skipped: bool) -> pd.Series:
    """Compute the result of `Imputations.independence_test` for the two columns `names`."""
    if request.rule != "rubin":
        raise ValueError(f"independence_test needs rule='rubin', not {format_value(request.rule)}.")
    columns = request.imputations.encode_levels(names, "columns")
    shape = [len(column.labels) for column in columns]
    replace(request, full_output=True).check_covariance_size(1, n_cells := shape[0] * shape[1])
    is_kept = np.outer(*(_find_kept_levels(column, drop_skipped) for column in columns)).ravel()
    result = DomainEstimates(request, [(cell,) for cell in range(n_cells)])
    for imputation_index in range(len(request.imputations)):
        cells = np.ravel_multi_index([column.get_completed_codes(imputation_index) for column in columns], shape)
        partition = request.partition_rows(imputation_index, request.counts_households(names), is_kept[cells])
        result.append(*estimate_levels(request.design, cells, n_cells, partition, full_covariance=True), partition)
    collected = result.collect()

    proportions = collected.estimates[~np.isnan(collected.estimates[:, 0])].reshape(-1, *shape)
    are_present = proportions.any(axis=(0, 2)), proportions.any(axis=(0, 1))
    for name, is_present in zip(names, are_present, strict=True):
        if is_present.sum() < 2:
            raise ValueError(f"Column {format_value(name)} has a single category among the analysed rows.")
    cells = np.flatnonzero(np.outer(*are_present))
    return compute_independence_test(
        proportions[:, are_present[0]][:, :, are_present[1]],
        np.asarray(collected.covariance)[np.ix_(cells, cells)],
        collected.df[0],
    )


def _find_kept_levels(column: ColumnLevels, drop_skipped: bool) -> np.ndarray:
    """Return a mask of the levels of `column` that are tabulated."""
    is_kept = np.array([not drop_skipped or label != NOT_APPLICABLE for label in column.labels])
    if not is_kept.any():
        raise ValueError(f"Every cell of column {format_value(column.name)} is skipped.")
    return is_kept


def estimate_levels(
    design: Design, codes: np.ndarray, n_levels: int, partition: DomainPartition, full_covariance: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return one table's proportions by domain and level, flattened, and their variances or covariance matrix."""
    if design.is_basic and not full_covariance:
        proportions, variances = partition.estimate_proportions(codes, n_levels)
        return proportions.ravel(), variances.ravel()
    return estimate_by_domain("prop", [codes.astype(np.int32)], design, partition, n_levels, full_covariance)


def _pool_column(collected: CollectedEstimates, rule: str, confidence: float) -> pd.DataFrame:
    """Apply Rubin's rules, with the Korn-Graubard interval on the total variance."""
    pooled = combine_estimates(collected.estimates, collected.variances, collected.df, rule)
    # A proportion with no between-imputation variance is a complete-data result.
    has_between_variance = pooled["mc_error"] > 0
    pooled["df"] = pooled["df"].where(has_between_variance, collected.df)
    pooled["fmi"] = pooled["fmi"].where(has_between_variance, 0.0)
    estimate = pooled["estimate"].to_numpy()
    df_adjustment = (
        compute_critical_value(confidence, np.maximum(collected.n_records - 1, 1))
        / compute_critical_value(confidence, pooled["df"].to_numpy())
    ) ** 2
    effective_size = compute_effective_size(estimate, pooled["std_error"].to_numpy() ** 2, collected.kish_size)
    low, high = compute_exact_interval(estimate, effective_size * np.minimum(df_adjustment, 1), confidence)
    pooled.insert(3, "low", low)
    pooled.insert(4, "high", high)
    return pooled.assign(n=collected.n_records)
