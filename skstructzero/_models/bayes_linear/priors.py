"""One prior for one column in one area, checked against the conditions of the paper's section 4.1."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from ..._data.names import format_value, format_values, suggest_name

_ROUNDING_TOLERANCE = 5e-4  # The maximum error of a value rounded to three decimals.
_EPSILON = 1e-12


class Prior(NamedTuple):
    """A prior whose `size` is in observations. For a matrix prior, `size` is the minimum over all directions."""

    mean: np.ndarray
    size: float
    between_covariance: np.ndarray | None = None  # The paper's R on all k categories; None if a multiple of S.


def compute_unit_covariance(proportions: np.ndarray) -> np.ndarray:
    """Return S = diag(p) - p p', the covariance of one unit's category indicators."""
    return np.diag(proportions) - np.outer(proportions, proportions)


def parse_proportions(proportions: Any, description: str) -> dict[Any, float]:
    """Validate `proportions` and return them by label, rescaled to sum to 1 to correct for rounding."""
    if not isinstance(proportions, Mapping | pd.Series):
        raise ValueError(f"{description} must map each label to its proportion, such as {{'yes': 0.7, 'no': 0.3}}.")
    proportions = dict(proportions.items())
    for label, proportion in proportions.items():
        if not (isinstance(proportion, Real) and 0 <= float(proportion) <= 1):
            raise ValueError(
                f"{description} gives {format_value(label)} the proportion {format_value(proportion)}, which is not "
                "between 0 and 1."
            )
    total = sum(proportions.values())
    if abs(total - 1) > min(0.005 * len(proportions), 0.02) + 1e-9:
        raise ValueError(f"{description} must sum to 1 over all the categories, but sums to {total:.4g}.")
    return {label: proportion / total for label, proportion in proportions.items()}


def build_prior(mean: Any, parameter: str, strength: Any, labels: list[Any], location: str) -> Prior:
    """Return the prior over `labels`, where `strength` is the value of the parameter named `parameter`.

    A matrix `strength` is in the label order of `mean`.
    """
    proportions = parse_proportions(mean, f"prior_mean{location}")
    description = f"{parameter}{location}"
    if unknown_labels := [label for label in proportions if label not in labels]:
        raise ValueError(
            f"prior_mean{location} names {format_value(unknown_labels[0])}, not a category. "
            f"{suggest_name(unknown_labels[0], labels)}"
        )
    if degenerate_labels := [label for label in labels if not 0 < proportions.get(label, 0) < 1]:
        raise ValueError(
            f"prior_mean{location} must give every category a proportion strictly between 0 and 1, and does not for "
            f"{format_values(degenerate_labels)}. It names {format_values(proportions)}."
        )
    means = np.array([proportions[label] for label in labels])
    if parameter == "prior_size":
        if not (isinstance(strength, Real) and 0 < float(strength) < np.inf):
            raise ValueError(f"{description} must be a positive number of observations, not {format_value(strength)}.")
        return Prior(means, float(strength))
    if parameter == "prior_correlation" and isinstance(strength, Real):
        if not 0 < (rho := float(strength)) < 1:
            raise ValueError(
                f"{description} must be strictly between 0 and 1, or {'Vs' if rho >= 1 else 'R'} is not positive "
                f"definite, but is {rho}. For no prior, omit prior_mean."
            )
        return Prior(means, (1 - rho) / rho)

    matrix, label_order = _parse_matrix(strength, list(proportions), description)
    ordered_means = np.array([proportions[label] for label in label_order])
    between_covariance, size = _compute_between_covariance(
        matrix, ordered_means, parameter == "prior_correlation", label_order, description
    )
    indices = [label_order.index(label) for label in labels]
    return Prior(means, size, between_covariance[np.ix_(indices, indices)])


def _parse_matrix(strength: Any, label_order: list[Any], description: str) -> tuple[np.ndarray, list[Any]]:
    """Return `strength` as a matrix, and all category labels with those of its rows first."""
    if isinstance(strength, pd.DataFrame):
        row_labels = strength.index.tolist()
        if (
            set(row_labels) != set(strength.columns)
            or not set(row_labels) <= set(label_order)
            or len(set(row_labels)) < len(row_labels)
        ):
            raise ValueError(
                f"{description} must have the same categories as rows and columns, from {format_values(label_order)}."
            )
        strength = strength.loc[:, strength.index]
        label_order = row_labels + [label for label in label_order if label not in row_labels]
    try:
        matrix = np.atleast_2d(np.asarray(strength, float))
    except TypeError, ValueError:
        raise ValueError(f"{description} must be a square matrix of numbers, not {format_value(strength)}.") from None
    n_categories = len(label_order)
    if matrix.shape not in ((n_categories - 1, n_categories - 1), (n_categories, n_categories)):
        raise ValueError(
            f"{description} must be {n_categories - 1} x {n_categories - 1} or {n_categories} x {n_categories} for "
            f"{n_categories} categories, not {matrix.shape}."
        )
    return matrix, label_order


def _compute_between_covariance(
    matrix: np.ndarray, mean: np.ndarray, is_correlation: bool, labels: list[Any], description: str
) -> tuple[np.ndarray, float]:
    """Validate `matrix` and return the paper's R on all categories, with the minimum prior size."""

    def raise_if_invalid(is_invalid: np.ndarray, values: np.ndarray, reason: str) -> None:
        for row, column in np.argwhere(is_invalid)[:1]:
            pair = format_value((labels[row], labels[column]))
            raise ValueError(
                f"{description} {reason.format(f'{values[row, column]:.4g}', f'{values[column, row]:.4g}')} at {pair}."
            )

    matrix_mean = mean[: len(matrix)]
    n_free = len(mean) - 1
    lower_bound = -1 if is_correlation else 0
    raise_if_invalid(
        ~((matrix >= lower_bound) & (matrix <= 1)), matrix, f"must lie between {lower_bound} and 1, but is {{}}"
    )
    independent = np.outer(matrix_mean, matrix_mean)
    # P(one unit is in the row's category and another in the column's), and its rounding tolerance.
    if is_correlation:
        scale = np.sqrt(np.outer(matrix_mean * (1 - matrix_mean), matrix_mean * (1 - matrix_mean)))
        joint = independent + matrix * scale
        tolerance = 2 * _ROUNDING_TOLERANCE * scale
        raise_if_invalid(abs(joint - joint.T) > tolerance + _EPSILON, matrix, "is not symmetric: it is {} and {}")
    else:
        joint = matrix * matrix_mean
        tolerance = _ROUNDING_TOLERANCE * np.add.outer(matrix_mean, matrix_mean)
        raise_if_invalid(
            abs(joint - joint.T) > tolerance + _EPSILON,
            joint,
            "is not symmetric: m[j'] m[j|j'] is {} but m[j] m[j'|j] is {}",
        )
    given_covariance = (joint + joint.T) / 2 - independent
    between_covariance = given_covariance[:n_free, :n_free]
    conditional = (between_covariance + independent[:n_free, :n_free]) / matrix_mean[:n_free]
    is_out_of_range = abs(conditional - 0.5) > 0.5 + _EPSILON
    raise_if_invalid(is_out_of_range, conditional, "implies a conditional probability m[j|j'] outside 0 to 1: {}")

    # R and n Vs sum to S, so both are positive definite exactly when these lie strictly between 0 and 1.
    correlations = linalg.eigvalsh(between_covariance, compute_unit_covariance(mean)[:n_free, :n_free])
    if correlations[0] <= _EPSILON:
        raise ValueError(
            f"{description} gives an R that is not positive definite. Each m[j|j] must exceed m[j] (a positive "
            "correlation), by enough to outweigh the entries off the diagonal."
        )
    if correlations[-1] >= 1 - _EPSILON:
        raise ValueError(f"{description} gives a Vs that is not positive definite. Decrease its diagonal entries.")
    expansion = np.vstack([np.eye(n_free), -np.ones(n_free)])
    between_covariance = expansion @ between_covariance @ expansion.T
    if len(matrix) > n_free and (abs(given_covariance - between_covariance) > 0.005).any():
        warnings.warn(
            f"{description}: proportions sum to 1, so the row and column of {format_value(labels[-1])} follow from "
            "the others. The given values are inconsistent with that and are ignored.",
            stacklevel=2,
        )
    return between_covariance, float(1 / correlations[-1] - 1)
