"""Errors measured in Monte Carlo standard errors."""

import numpy as np
from scipy import stats

# With 100 comparisons, a correct sampler passes with probability above 0.999.
TOLERANCE = 4.5


def compute_mean_z_score(differences):
    """Return each column's mean in standard errors, assuming independent rows."""
    differences = np.asarray(differences)
    return differences.mean(axis=0) / stats.sem(differences)


def compute_chain_z_score(first, second, n_batches=25):
    """Return the z-score of the difference of two chains' means, with standard errors from batch means."""
    a, b = (np.asarray(chain).reshape(n_batches, -1, len(chain[0])).mean(axis=1) for chain in (first, second))
    return (a.mean(axis=0) - b.mean(axis=0)) / np.hypot(stats.sem(a), stats.sem(b))


def compute_frequency_z_score(counts, probabilities):
    """Return Pearson's statistic as a z-score, with rare cells merged. Assert no count at probability 0."""
    counts = np.ravel(counts)
    expected = np.ravel(probabilities) * np.sum(counts)
    assert counts[expected == 0].sum() == 0
    is_frequent = expected >= 10
    counts, expected = (np.append(cells[is_frequent], cells[~is_frequent].sum()) for cells in (counts, expected))
    statistic = ((counts - expected) ** 2 / np.maximum(expected, 5)).sum()
    return stats.norm.isf(stats.chi2.sf(statistic, max(is_frequent.sum(), 1)))


def draw_categorical(rng, probabilities):
    """Draw categorical indices along the last axis of the unnormalised `probabilities`."""
    cdf = np.cumsum(probabilities, axis=-1)
    return (cdf <= rng.random((*cdf.shape[:-1], 1)) * cdf[..., -1:]).sum(axis=-1)


def draw_dirichlet(rng, weights):
    """Draw Dirichlet variates along the last axis. A weight of 0 gives 0."""
    gammas = rng.gamma(weights)
    return gammas / gammas.sum(axis=-1, keepdims=True)


def draw_stick_weights(rng, sizes, concentration):
    """Draw stick-breaking weights along the last axis given `sizes`. Return them and sum(log(1 - V))."""
    tail_sizes = np.cumsum(sizes[..., ::-1], axis=-1)[..., ::-1] - sizes
    shapes = np.stack([1 + sizes[..., :-1], concentration + tail_sizes[..., :-1]])
    log_gammas = np.log(rng.gamma(shapes + 1)) + np.log(rng.random(shapes.shape)) / shapes
    log_stick, log_complement = log_gammas - np.logaddexp(*log_gammas)
    zero = np.zeros((*sizes.shape[:-1], 1))
    weights = np.exp(np.concatenate([log_stick, zero], -1) + np.concatenate([zero, log_complement.cumsum(-1)], -1))
    return weights, log_complement.sum()
