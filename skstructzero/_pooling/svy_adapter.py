"""Design-based estimates of one completed table. This is the only module that calls the library `svy`."""

import importlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .design import Design
from .linearisation import DomainPartition

_SINGLETON_METHODS = {None: None, "center": "center", "average": "scale", "certainty": "skip"}
_DOMAIN_BATCH_SIZE = 25  # The time of one call is quadratic in its number of domains.
_MAX_GLM_ITERATIONS = 100


def import_optional(name: str) -> Any:
    """Import a module of the extra `survey`."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"This estimate needs {name}: pip install 'skstructzero[survey]'.") from error


def estimate_by_domain(
    statistic: str,
    values: Sequence[np.ndarray],
    design: Design,
    partition: DomainPartition,
    n_levels: int,
    full_covariance: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the estimates, flattened from shape (n_domains, n_levels), and their variances or covariance matrix.

    `statistic` is "mean", "total", "ratio", or "prop" for level codes. An empty domain, or an absent level, has
    estimate 0 and variance 0.
    """
    n_domains = len(partition.n_records)
    row_domains = partition.row_domains
    estimates = np.zeros(n_domains * n_levels)
    variances = np.zeros(estimates.shape * (1 + full_covariance))
    row_batches = row_domains // (n_domains if full_covariance else _DOMAIN_BATCH_SIZE)
    columns = {f"y{index}": column for index, column in enumerate(values)}
    by = "domain" if n_domains > 1 else None
    for batch in np.flatnonzero(np.bincount(row_batches, partition.weights)):
        fractions = partition.record_fractions * (row_batches == batch)
        with _open_sample(design, fractions, columns | ({by: row_domains} if by else {})) as (sample, options):
            result = getattr(sample.estimation, statistic)(*columns, by=by, **options)
        rows = result.estimates
        cells = [(int(row.by_level[0]) if by else 0) * n_levels + int(row.y_level or 0) for row in rows]
        estimates[cells] = [row.est for row in rows]
        if full_covariance:
            variances[np.ix_(cells, cells)] = result.covariance
        else:
            variances[cells] = [row.se**2 for row in rows]
    return estimates, variances


def fit_glm(
    response: np.ndarray,
    features: np.ndarray,
    offset: np.ndarray | None,
    family: str,
    design: Design,
    partition: DomainPartition,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of the columns of `features`, and their covariance: NaN where one is not identified."""
    names = [f"x{index}" for index in range(features.shape[1])]
    columns = {"y": response, **dict(zip(names, features.T, strict=True))}
    if offset is not None:
        columns["offset"] = offset
    with _open_sample(design, partition.record_fractions, columns) as (sample, options):
        fitted = sample.glm.fit(
            "y",
            x=names,
            intercept=False,
            family=family,
            offset=None if offset is None else "offset",
            max_iter=_MAX_GLM_ITERATIONS,
            **options,
        ).fitted
    if fitted.stats.iterations >= _MAX_GLM_ITERATIONS:
        raise ValueError(f"The {family} regression did not converge in {_MAX_GLM_ITERATIONS} iterations.")
    return np.array([coefficient.est for coefficient in fitted.coefs]), fitted.cov_matrix


@contextmanager
def _open_sample(
    design: Design, record_fractions: np.ndarray, columns: dict[str, np.ndarray]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield an `svy.Sample` of `columns`, and the options that select its subpopulation and variance method.

    Rows outside the subpopulation stay in the sample, with placeholder values. Errors become ValueError.
    """
    svy = import_optional("svy")
    is_included = record_fractions * design.weights > 0
    factors = np.where(is_included, record_fractions, 1) * design.max_weight
    data = {name: np.where(is_included, values, values[is_included.argmax()]) for name, values in columns.items()}
    data |= {"included": is_included, "weight": design.weights * factors}
    parameters: dict[str, Any] = {"wgt": "weight"}
    if (replicates := design.replicates) is not None:
        data |= {f"replicate{index}": weights * factors for index, weights in enumerate(replicates.weights, 1)}
        # With explicit scales, every class of replicate weights computes the same variance.
        parameters["rep_wgts"] = svy.BootstrapWgts(
            prefix="replicate", n_reps=len(replicates.scales), scale=replicates.scales.tolist()
        )
    else:
        design_columns = {
            "stratum": design.strata if len(design.n_clusters) > 1 else None,
            "psu": design.clusters,
            "pop_size": None if design.population_sizes is None else design.population_sizes[design.strata],
        }
        for name, values in design_columns.items():
            if values is not None:
                data[name] = values
                parameters[name] = name
        parameters["singleton"] = _SINGLETON_METHODS[design.single_cluster]
    where = None if is_included.all() else svy.col("included")
    options = {"where": where, "method": "taylor" if replicates is None else "replication"}
    try:
        # Its warnings name the placeholder columns. The callers check the results instead.
        with warnings.catch_warnings(action="ignore", category=svy.SvyUserWarning):
            yield svy.Sample(import_optional("polars").DataFrame(data), svy.Design(**parameters)), options
    except svy.SvyError as error:
        raise ValueError(f"{error.title}: {error.detail}") from error
