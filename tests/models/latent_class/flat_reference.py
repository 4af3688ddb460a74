"""A literal NumPy reference implementation of the flat model, on a table small enough to enumerate."""

import itertools

import numpy as np
import pandas as pd
from monte_carlo import draw_categorical, draw_dirichlet, draw_stick_weights

N_LEVELS = {"a": 3, "b": 3, "c": 2, "d": 3, "e": 2, "f": 2}
CATEGORIES = {name: list(range(n)) for name, n in N_LEVELS.items()}
# Two groups of rules, (a, b, f) and (c, d), and a free column.
RULES = ["a == 0 and b != 0", "a != 0 and b == 0", "a == 1 and f == 1", "c == 1 and d >= 1"]

CELLS = np.array(list(itertools.product(*CATEGORIES.values())))
a, b, c, d, _, f = CELLS.T
FEASIBLE = ~(((a == 0) != (b == 0)) | ((a == 1) & (f == 1)) | ((c == 1) & (d >= 1)))


def to_table(records):
    return pd.DataFrame(np.where(records < 0, np.nan, records), columns=list(N_LEVELS))


def compute_cell_indices(records):
    return np.ravel_multi_index(np.asarray(records, int).T, tuple(N_LEVELS.values()))


def find_completions(records):
    """Return a (record, cell) mask of the cells that match each record's observed values."""
    return ((records[:, None] == CELLS) | (records[:, None] < 0)).all(axis=2)


def compute_class_probabilities(levels):
    """Return P(cell | class) before truncation. `levels` has a (class, level) array for each column."""
    return np.prod([table[:, CELLS[:, column]].T for column, table in enumerate(levels)], axis=0)


def compute_cell_probabilities(weights, levels):
    """Return the truncated cell probabilities (equation 2.8)."""
    probabilities = compute_class_probabilities(levels) @ weights * FEASIBLE
    return probabilities / probabilities.sum()


def extract_parameters(draw):
    """Return the mixture weights and the level probabilities of `draw`."""
    logs = draw.log_factors.astype(float)
    levels = np.split(np.exp(logs[1:]).T, np.cumsum(list(N_LEVELS.values()))[:-1], axis=1)
    return np.exp(logs[0]), levels


def draw_from_prior(rng, n_classes, prior, joint):
    alpha = max(rng.gamma(0.25, 4), 1e-20)
    weights = draw_stick_weights(rng, np.zeros(n_classes), alpha)[0]
    levels = [draw_dirichlet(rng, np.full((n_classes, n), prior or 1 / n)) for n in N_LEVELS.values()]
    feasible_mass = FEASIBLE @ compute_class_probabilities(levels)
    return weights / (weights @ feasible_mass if joint else feasible_mass), levels, alpha


def make_records(rng, weights, levels, n_records):
    records = CELLS[rng.choice(len(CELLS), n_records, p=compute_cell_probabilities(weights, levels))]
    return np.where(rng.random(records.shape) < 0.3, -1, records)


def run_paper_chain(rng, records, n_classes, n_sweeps):
    """Run steps 1 to 8 of the paper, with one margin condition per infeasible cell. Yield the parameters."""
    allowed = find_completions(records) & FEASIBLE
    cells = draw_categorical(rng, allowed)
    alpha = 1.0
    weights = np.ones(n_classes) / n_classes
    levels = [np.ones((n_classes, n)) / n for n in N_LEVELS.values()]
    for _ in range(n_sweeps):
        probabilities = compute_class_probabilities(levels)
        classes = draw_categorical(rng, probabilities[cells] * weights)
        cells = draw_categorical(rng, probabilities[:, classes].T * allowed)
        infeasible_mass = probabilities * weights * ~FEASIBLE[:, None]
        n_augmented = rng.negative_binomial(len(records), 1 - infeasible_mass.sum())
        counts = rng.multinomial(n_augmented, infeasible_mass.ravel() / infeasible_mass.sum()).reshape(
            infeasible_mass.shape
        )
        np.add.at(counts, (cells, classes), 1)
        levels = [
            draw_dirichlet(rng, 1 + counts.T @ np.eye(n)[CELLS[:, column]])
            for column, n in enumerate(N_LEVELS.values())
        ]
        weights, log_remainder = draw_stick_weights(rng, counts.sum(axis=0), alpha)
        alpha = rng.gamma(0.25 - 1 + n_classes, 1 / (0.25 - log_remainder))
        yield weights, levels
