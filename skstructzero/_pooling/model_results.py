"""Read the estimates, variances and degrees of freedom of a fitted model, or of a pair (estimate, covariance)."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from .joint_tests import is_test_result

_COLLINEARITY_TOLERANCE = 1e-13  # On the eigenvalues of the Gram matrix with a unit diagonal.


class TableEstimates(NamedTuple):
    """The result of an analysis of one table."""

    estimates: Any
    variances: Any
    df_complete: float = np.inf
    collinear_terms: tuple[Hashable, ...] = ()


def extract_estimates(result: Any, full_covariance: bool) -> TableEstimates:
    """Return the estimates of an analysis `result`, with their covariance matrix if `full_covariance`."""
    if hasattr(result, "margeff_se"):
        summary = result.summary_frame()
        estimates = summary.iloc[:, 0]
        covariance = _get_marginal_covariance(result, len(estimates)) if full_covariance else summary.iloc[:, 1] ** 2
        return TableEstimates(estimates, covariance, _get_model_df(result.results))
    if getattr(result, "effect", None) is not None and getattr(result, "sd", None) is not None:  # From t_test.
        df = getattr(result, "df_denom", None) or np.inf
        return TableEstimates(pd.Series(np.ravel(result.effect), result.c_names), np.ravel(result.sd) ** 2, float(df))
    if is_test_result(result):
        raise TypeError(
            f"analysis returned a test result ({type(result).__name__}), which has no estimate and variance. "
            "Pool it with imputations.pool_tests(analysis)."
        )
    if isinstance(result, tuple | list) and len(result) == 2:
        return TableEstimates(*result)
    if not (hasattr(result, "params") and hasattr(result, "bse")):
        raise TypeError(
            "analysis must return a fitted statsmodels result (call .fit()) or a pair (estimate, covariance), "
            f"not a {type(result).__name__}."
        )
    model = getattr(result, "model", None)
    estimates = _flatten_terms(result.params)
    names = list(getattr(model, "exog_names", None) or [])
    has_named_columns = isinstance(getattr(getattr(model, "data", None), "orig_exog", None), pd.DataFrame)
    if not isinstance(estimates, pd.Series) and has_named_columns and len(names) == len(estimates):
        estimates = pd.Series(estimates, names)
    variances = np.asarray(result.cov_params() if full_covariance else _flatten_terms(result.bse) ** 2)
    features = getattr(model, "exog", ())
    collinear_terms = find_collinear_terms(features, names) if np.ndim(features) == 2 and names else []
    return TableEstimates(estimates, variances, _get_model_df(result), tuple(collinear_terms))


def find_collinear_terms(features: Any, terms: Any) -> list[Hashable]:
    """Return the `terms` whose columns of `features` are zero or linearly dependent, last first."""
    features = np.asarray(features, float)
    gram = features.T @ features
    scales = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
    eigenvalues, eigenvectors = linalg.eigh(gram / np.outer(scales, scales))
    null_space = eigenvectors[:, eigenvalues < _COLLINEARITY_TOLERANCE * len(gram)]
    return [terms[index] for index in np.flatnonzero((abs(null_space) > 1e-4).any(axis=1))[::-1]]


def _get_model_df(result: Any) -> float:
    """Return the complete-data degrees of freedom. With clustered errors they count clusters, not rows."""
    model = getattr(result, "model", None)
    if n_clusters := getattr(model, "num_group", None):  # Generalized estimating equations.
        return max(n_clusters - 1.0, 1.0)
    if (status := getattr(model, "status", None)) is not None:  # A Cox model, whose information is in its events.
        groups = getattr(model, "groups", None)
        return max(float(np.sum(status) - len(result.params) if groups is None else len(np.unique(groups)) - 1), 1.0)
    return float(getattr(result, "df_resid_inference", None) or getattr(result, "df_resid", None) or np.inf)


def _get_marginal_covariance(result: Any, n_terms: int) -> np.ndarray:
    if np.ndim(result.margeff) != 1 or np.shape(result.margeff_cov) != (n_terms, n_terms):
        raise ValueError("These marginal effects have no covariance matrix for their terms, so no joint result.")
    return np.asarray(result.margeff_cov)


def _flatten_terms(values: Any) -> Any:
    """Return `values` as a vector. A multinomial model has one column of terms per equation."""
    if isinstance(values, pd.DataFrame):
        return values.unstack()
    return values if isinstance(values, pd.Series) else np.ravel(values, order="F")
