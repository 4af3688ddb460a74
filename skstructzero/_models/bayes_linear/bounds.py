"""Intervals for Bayes linear estimates. They do not use covariance (4.1), which ignores the data."""

import math

import numpy as np

from ..._jit.decorators import entry
from ..._pooling.intervals import compute_beta_quantile, compute_effective_size, compute_exact_interval
from ..._pooling.rubin import compute_critical_value
from .estimates import AreaEstimates, TotalEstimate

_MAX_EXACT_TRIALS = 50_000  # Above this, the beta approximation is within a few units of the exact quantile.
_RESCALE_FACTOR = 1e100


def compute_area_intervals(areas: AreaEstimates, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each area's interval, from quantiles of the Dirichlet-multinomial distribution of the unsampled units.

    A prior count below 1, for the category or for its complement, is replaced by 0 or 1, whichever widens the
    bound. With no prior this is exactly the hypergeometric or Clopper-Pearson interval, and with a weak prior it
    preserves the coverage of rare categories. Prior counts of at least 2 are unchanged.
    """
    min_successes, max_successes = _compute_count_bounds(areas.concentration, areas.prior_mean * areas.prior_size)
    min_failures, max_failures = _compute_count_bounds(
        areas.n + areas.prior_size - areas.concentration, (1 - areas.prior_mean) * areas.prior_size
    )
    n_unsampled = np.broadcast_to(np.maximum(areas.population - areas.n, 0), min_successes.shape)
    sampled_proportion = areas.counts / areas.population
    unsampled_fraction = 1 - areas.n / areas.population
    tail_probability = (1 - confidence) / 2
    low = sampled_proportion + unsampled_fraction * _compute_lower_proportion(
        tail_probability, min_successes, max_failures, n_unsampled
    )
    high = sampled_proportion + unsampled_fraction * (
        1 - _compute_lower_proportion(tail_probability, min_failures, max_successes, n_unsampled)
    )
    return np.fmin(np.maximum(low, 0), areas.estimate), np.fmax(np.minimum(high, 1), areas.estimate)


def compute_total_interval(
    areas: AreaEstimates, total: TotalEstimate, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Korn-Graubard interval for the weighted sum of the areas."""
    sizes = (areas.n + areas.prior_size)[:, 0]
    variance_factors = total.weights**2 * np.maximum(1 - areas.n / areas.population, 0)[:, 0] / np.maximum(sizes, 1)
    if not variance_factors.any():
        return total.estimate, total.estimate
    # Satterthwaite's degrees of freedom are low when small samples represent most of the population.
    df = variance_factors.sum() ** 2 / (variance_factors**2 / np.maximum(sizes - 1, 1)).sum()
    df_adjustment = (
        compute_critical_value(confidence, max(sizes.sum() - 1, 1)) / compute_critical_value(confidence, df)
    ) ** 2
    # A category absent from a high-weight area's sample has variance 0, so the Kish size is also an upper bound.
    kish_size = 1 / variance_factors.sum()
    effective_size = np.minimum(
        compute_effective_size(total.estimate, total.data_variance, kish_size), kish_size
    ) * min(df_adjustment, 1)
    low, high = compute_exact_interval(total.estimate, effective_size, confidence)
    return np.nan_to_num(low), np.nan_to_num(high, nan=1.0)


def _compute_count_bounds(counts: np.ndarray, prior_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return conservative lower and upper bounds on `counts`. Both are continuous in `prior_counts`."""
    min_counts = counts - np.clip(2 - prior_counts, 0, prior_counts)
    return np.where(min_counts > 1e-9, min_counts, 0), np.maximum(counts + np.maximum(1 - prior_counts, 0), 1)


def _compute_lower_proportion(
    tail_probability: float, a: np.ndarray, b: np.ndarray, n_unsampled: np.ndarray
) -> np.ndarray:
    """Return the `tail_probability` quantile of BetaBinomial(n_unsampled, a, b), divided by `n_unsampled`."""
    proportions = np.zeros(a.shape)
    n_trials = np.ceil(n_unsampled)
    is_approximated = n_trials > _MAX_EXACT_TRIALS
    concentration = (a + b)[is_approximated]
    shrinkage = (
        (concentration + 1) / (1 + concentration / n_trials[is_approximated]) - 1
    ) / concentration  # Matches the variance.
    proportions[is_approximated] = np.maximum(
        compute_beta_quantile(tail_probability, a[is_approximated] * shrinkage, b[is_approximated] * shrinkage)
        - 0.5 / n_trials[is_approximated],
        0,
    )
    if (is_exact := ~is_approximated & (a > 0) & (n_trials > 0)).any():
        counts = np.empty(is_exact.sum())
        _compute_beta_binomial_quantiles(tail_probability, a[is_exact], b[is_exact], n_trials[is_exact], counts)
        proportions[is_exact] = counts / n_trials[is_exact]
    return proportions


@entry
def _compute_beta_binomial_quantiles(
    tail_probability: float, a: np.ndarray, b: np.ndarray, n_trials: np.ndarray, out: np.ndarray
) -> None:
    """Write each quantile to `out`. The CDF is summed from 0 in units of P(0), which may itself underflow."""
    for index in range(len(out)):
        successes = a[index]
        failures = b[index]
        n = n_trials[index]
        log_pmf_zero = (
            math.lgamma(failures + n)
            - math.lgamma(failures)
            + math.lgamma(successes + failures)
            - math.lgamma(successes + failures + n)
        )
        log_target = math.log(tail_probability) - log_pmf_zero
        count = 0
        scaled_pmf = 1.0
        scaled_cdf = 1.0
        target = math.exp(min(log_target, 700.0))
        while scaled_cdf <= target and count < n:
            scaled_pmf *= (n - count) * (successes + count) / ((count + 1) * (failures + n - count - 1))
            scaled_cdf += scaled_pmf
            count += 1
            if scaled_cdf > _RESCALE_FACTOR:
                scaled_pmf = scaled_pmf / _RESCALE_FACTOR
                scaled_cdf = scaled_cdf / _RESCALE_FACTOR
                log_target = log_target - math.log(_RESCALE_FACTOR)
                target = math.exp(min(log_target, 700.0))
        out[index] = count
