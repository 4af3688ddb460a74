"""A slow, literal reference implementation of the household model.

Households are arrays: `tenure[household]`, and `people[household, person, column]` with the head, if there is one,
first. `size[household]` is the number of the three person slots in use.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from monte_carlo import draw_categorical, draw_dirichlet, draw_stick_weights

from skstructzero._models.household.model import WEIGHT

CHILD, HEAD, SPOUSE = range(3)
N_LEVELS = {"relation": 3, "age": 13, "colour": 2}
RADIUS = {"age": 12, "colour": 0}
PERSON_INDICES = np.arange(3)


class ReferenceHouseholds(NamedTuple):
    size: np.ndarray
    tenure: np.ndarray
    people: np.ndarray

    def take(self, rows):
        return ReferenceHouseholds(*(part[rows] for part in self))

    def to_frame(self):
        households, person_indices = np.nonzero(self.size[:, None] > PERSON_INDICES)
        cells = np.column_stack([self.tenure[households], self.people[households, person_indices]])
        return pd.DataFrame(np.where(cells < 0, np.nan, cells), columns=["tenure", *N_LEVELS]).assign(home=households)


def concatenate_households(batches):
    return ReferenceHouseholds(*map(np.concatenate, zip(*batches, strict=True)))


class ReferenceModel(NamedTuple):
    """A model variant and its constraints. Parameters are dicts of arrays with the class axes first."""

    head: bool
    relative: bool
    pairs: bool

    def get_settings(self):
        rules = ["count(relation == 2) > 1", "tenure == 1 and count() == 3 and count(relation == 2) == 0"]
        rules += ["relation == 2 and age < 3"]
        if self.head:
            rules += ["head.age < 4", "relation == 0 and head.age - age < 2", "head.age < 6 and tenure == 1"]
        if self.pairs:
            rules += ["relation == 0 and other.relation == 2 and age >= other.age"]
        return {
            "structural_zeros": rules,
            "household_id": "home",
            "household_columns": ["tenure"],
            "head": "relation == 1" if self.head else None,
            "relative_to_head": self.relative,
            "categories": {"tenure": [0, 1], **{name: list(range(n)) for name, n in N_LEVELS.items()}},
            "category_prior": 1.0,
            "n_cycles": 0,
        }

    def is_feasible(self, households):
        relation, age, _ = np.moveaxis(households.people, 2, 0)
        present = households.size[:, None] > PERSON_INDICES
        child = present & (relation == CHILD)
        spouse = present & (relation == SPOUSE)
        is_violated = (spouse.sum(axis=1) > 1) | (
            (households.tenure == 1) & (households.size == 3) & ~spouse.any(axis=1)
        )
        is_violated |= ((spouse & (age < 3)) | (present & ((age < 0) | (age > 12)))).any(axis=1)
        if self.head:
            is_violated |= (present & ((relation == HEAD) != (PERSON_INDICES == 0))).any(axis=1)
            is_violated |= (age[:, 0] < 4) | ((age[:, 0] < 6) & (households.tenure == 1))
            is_violated |= (child & (age[:, :1] - age < 2)).any(axis=1)
        if self.pairs:
            is_violated |= (child[:, :, None] & spouse[:, None] & (age[:, :, None] >= age[:, None])).any(axis=(1, 2))
        return ~is_violated

    def get_prior_weights(self):
        """Return the prior weight of each level: 1, or 0 for a level that the constraints never allow."""
        weights = {"size": np.ones(3), "tenure": np.ones(2), **{name: np.ones(n) for name, n in N_LEVELS.items()}}
        if self.head:
            weights["relation"] = np.array([1.0, 0, 1])
            weights |= {"head relation": np.eye(3)[HEAD], "head age": np.arange(13) >= 4, "head colour": np.ones(2)}
        return weights

    def draw_parameters(self, rng, counts, alpha, beta):
        """Draw the parameters given `counts` of the same shapes; with zero counts, from the prior."""
        new = {name: draw_dirichlet(rng, counts[name] + weights) for name, weights in self.get_prior_weights().items()}
        (new["pi"], log_remainder) = draw_stick_weights(rng, counts["pi"], alpha)
        (new["omega"], person_log_remainder) = draw_stick_weights(rng, counts["omega"], beta)
        return new | {"alpha": alpha, "beta": beta}, log_remainder, person_log_remainder

    def create_zero_counts(self, n_household_classes, n_person_classes):
        counts = {"pi": np.zeros(n_household_classes), "omega": np.zeros((n_household_classes, n_person_classes))}
        for name, weights in self.get_prior_weights().items():
            counts[name] = np.zeros(
                (n_household_classes, n_person_classes, len(weights))
                if name in N_LEVELS
                else (n_household_classes, len(weights))
            )
        return counts

    def draw_from_prior(self, rng, *n_classes):
        theta = self.draw_parameters(
            rng, self.create_zero_counts(*n_classes), *np.maximum(rng.gamma(0.25, 4, 2), 1e-20)
        )[0]
        for name, radius in RADIUS.items() if self.relative else ():
            kappa = rng.random((*n_classes, 1))
            theta[name] = theta[name] * (1 - kappa)
            theta[f"{name} offset"] = kappa * draw_dirichlet(rng, np.ones((*n_classes, 2 * radius + 1)))
        return theta

    def generate_households(self, rng, theta, g, m=None):
        """Return households of the classes `g` from the untruncated model, and their members' classes."""
        m = draw_categorical(rng, np.repeat(theta["omega"][g, None], 3, axis=1)) if m is None else m
        people = np.zeros((len(g), 3, 3), int)
        for column, (name, n_levels) in enumerate(N_LEVELS.items()):
            distributions = [theta[key] for key in (name, f"{name} offset") if key in theta]
            drawn = draw_categorical(rng, np.concatenate(distributions, axis=2)[g[:, None], m])
            if self.head:
                drawn[:, 0] = draw_categorical(rng, theta[f"head {name}"][g])
            offset = drawn - n_levels - RADIUS.get(name, 0)
            people[:, :, column] = np.where(drawn < n_levels, drawn, drawn[:, :1] + offset)
        return ReferenceHouseholds(
            1 + draw_categorical(rng, theta["size"][g]), draw_categorical(rng, theta["tenure"][g]), people
        ), m

    def generate_until_feasible(self, rng, theta, n_feasible):
        """Return the households up to the `n_feasible`-th feasible one, with their classes."""
        batches = []
        n_found = 0
        while n_found < n_feasible:
            g = draw_categorical(rng, np.tile(theta["pi"], (8 * n_feasible * 2 ** min(len(batches), 6), 1)))
            households, m = self.generate_households(rng, theta, g)
            found = n_found + np.cumsum(self.is_feasible(households))
            rows = np.arange(min(np.searchsorted(found, n_feasible) + 1, len(g)))
            batches.append((households.take(rows), g[rows], m[rows]))
            n_found = found[-1]
        households, g, m = zip(*batches, strict=True)
        return concatenate_households(households), np.concatenate(g), np.concatenate(m)

    def compute_member_probabilities(self, theta, households):
        """Return omega times the probability of each person's cells, as [household, person, g, m]."""
        probabilities = theta["omega"] * np.ones((len(households.size), 3, 1, 1))
        for column, name in enumerate(N_LEVELS):
            values = households.people[:, :, column]
            level_probabilities = np.moveaxis(theta[name], 2, 0)[
                values % N_LEVELS[name]
            ]  # Unused slots hold arbitrary values.
            if f"{name} offset" in theta:
                offset = values - values[:, :1]
                radius = RADIUS[name]
                relative = np.moveaxis(theta[f"{name} offset"], 2, 0)[np.clip(offset, -radius, radius) + radius]
                level_probabilities = level_probabilities + relative * (np.abs(offset) <= radius)[..., None, None]
            probabilities *= level_probabilities
        return probabilities

    def compute_class_probabilities(self, theta, households):
        """Return the untruncated joint probability, as [household, g]."""
        probabilities = theta["pi"] * theta["size"].T[households.size - 1] * theta["tenure"].T[households.tenure]
        for column, name in enumerate(N_LEVELS if self.head else ()):
            probabilities = probabilities * theta[f"head {name}"].T[households.people[:, 0, column]]
        return probabilities * np.where(
            self.is_member(households)[..., None], self.compute_member_probabilities(theta, households).sum(3), 1
        ).prod(1)

    def is_member(self, households):
        return (households.size[:, None] > PERSON_INDICES) & (self.head <= PERSON_INDICES)

    def enumerate_completions(self, size, tenure, people):
        """Return every feasible completion of one household."""
        cells = [tenure, *np.ravel(people)]
        n_levels = [2, *list(N_LEVELS.values()) * size]
        options = [range(n) if cell < 0 else [cell] for cell, n in zip(cells, n_levels, strict=True)]
        rows = np.array(list(itertools.product(*options, *[[0]] * (9 - 3 * size))))
        households = ReferenceHouseholds(np.full(len(rows), size), rows[:, 0], rows[:, 1:].reshape(-1, 3, 3))
        return households.take(self.is_feasible(households))

    def mask_cells(self, rng, households):
        people = np.where(rng.random(households.people.shape) < 0.35, -1, households.people)
        people[:, 0, 0] = households.people[:, 0, 0] if self.head else people[:, 0, 0]
        return ReferenceHouseholds(
            households.size, np.where(rng.random(len(people)) < 0.35, -1, households.tenure), people
        )

    def run_paper_chain(self, rng, observed, households, n_classes, n_sweeps):
        """Yield the parameters of the paper's sampler with step S9', truncated once over all sizes."""
        theta = self.draw_parameters(rng, self.create_zero_counts(*n_classes), 1.0, 1.0)[0]
        all_indices = np.arange(len(households.size))
        for _ in range(n_sweeps):
            g = draw_categorical(rng, self.compute_class_probabilities(theta, households))
            m = draw_categorical(rng, self.compute_member_probabilities(theta, households)[all_indices, :, g] + 1e-300)
            pending = all_indices
            while len(pending):
                attempts = np.repeat(pending, 20)
                observed_cells = observed.take(attempts)
                new = self.generate_households(rng, theta, g[attempts], m[attempts])[0]
                new = ReferenceHouseholds(
                    *(np.where(old < 0, drawn, old) for old, drawn in zip(observed_cells, new, strict=True))
                )
                feasible_indices = np.flatnonzero(self.is_feasible(new))
                accepted, first = np.unique(attempts[feasible_indices], return_index=True)
                households.tenure[accepted] = new.tenure[feasible_indices[first]]
                households.people[accepted] = new.people[feasible_indices[first]]
                pending = np.setdiff1d(pending, accepted)
            augmented, augmented_g, augmented_m = self.generate_until_feasible(rng, theta, len(all_indices))
            is_infeasible = ~self.is_feasible(augmented)
            counts = self.compute_counts(
                concatenate_households([households, augmented.take(is_infeasible)]),
                np.append(g, augmented_g[is_infeasible]),
                np.vstack([m, augmented_m[is_infeasible]]),
                n_classes,
            )
            theta, log_remainder, person_log_remainder = self.draw_parameters(
                rng, counts, theta["alpha"], theta["beta"]
            )
            theta["alpha"] = rng.gamma(0.25 + n_classes[0] - 1, 1 / (0.25 - log_remainder))
            theta["beta"] = rng.gamma(0.25 + n_classes[0] * (n_classes[1] - 1), 1 / (0.25 - person_log_remainder))
            yield theta

    def compute_counts(self, households, g, m, n_classes):
        counts = self.create_zero_counts(*n_classes)
        (rows, person_indices) = np.nonzero(self.is_member(households))
        np.add.at(counts["pi"], g, 1)
        np.add.at(counts["size"], (g, households.size - 1), 1)
        np.add.at(counts["tenure"], (g, households.tenure), 1)
        np.add.at(counts["omega"], (g[rows], m[rows, person_indices]), 1)
        for column, name in enumerate(N_LEVELS):
            np.add.at(
                counts[name], (g[rows], m[rows, person_indices], households.people[rows, person_indices, column]), 1
            )
            if self.head:
                np.add.at(counts[f"head {name}"], (g, households.people[:, 0, column]), 1)
        return counts

    def get_parameter_views(self, draw, layout):
        """Return each parameter as a view into `draw`, whose tables `layout` describes."""
        n_household_classes = layout.n_household_classes
        n_person_classes = layout.member.n_classes
        shared = draw.shared[:, :n_household_classes]
        person = draw.person.reshape(len(draw.person), n_household_classes, -1)[:, :, :n_person_classes]
        theta = {"pi": shared[WEIGHT], "omega": person[WEIGHT]}
        theta |= {"alpha": draw.concentrations[:1], "beta": draw.concentrations[1:]}
        names = ["size", "tenure", *(f"head {name}" for name in N_LEVELS)]
        for name, cell in zip(names, layout.household.cells, strict=False):
            theta[name] = shared[cell["first_row"] :][: cell["n_levels"]].T
        for name, cell in zip(N_LEVELS, layout.member.cells, strict=True):
            rows = np.moveaxis(person[cell["first_row"] :][: cell["n_rows"]], 0, 2)
            theta[name] = rows[..., : cell["n_levels"]]
            if cell["n_rows"] > cell["n_levels"]:
                theta[f"{name} offset"] = rows[..., cell["n_levels"] :]
        return theta
