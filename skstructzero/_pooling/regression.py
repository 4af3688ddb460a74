"""Design-based generalized linear models, pooled over the imputations."""

import re
import warnings
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._data.names import check_columns, format_value, format_values
from .analyses import pool
from .columns import convert_to_numbers, is_numeric_column
from .model_results import find_collinear_terms
from .request import Request, build_request, list_columns
from .svy_adapter import fit_glm, import_optional

if TYPE_CHECKING:
    from .imputations import Imputations

# A backquoted name or an identifier, but not a string, an attribute, a function or a keyword argument.
_NAME_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|(?<![\w.])([^\W\d]\w*+)(?!\s*(?:[(.]|=(?!=)))""")
_RESPONSE_RANGES = {"gaussian": (-np.inf, np.inf), "binomial": (0, 1), "poisson": (0, np.inf)}


def pool_glm(imputations: Imputations, formula: str, family: str, offset: Any, arguments: Mapping[str, Any]) -> Any:
    """Compute the result of `Imputations.glm`."""
    if family not in _RESPONSE_RANGES:
        raise ValueError(f"family must be one of {format_values(_RESPONSE_RANGES)}, not {format_value(family)}.")
    names = _find_formula_columns(formula, list(imputations.table.columns))
    offset_names = [] if offset is None else list_columns(imputations, [offset], "offset")
    request = build_request(imputations, list(dict.fromkeys([*names, *offset_names])), None, arguments)
    estimates, covariances, dfs = zip(*_fit_tables(request, formula, family, names, offset_names), strict=True)
    return pool(
        estimates,
        covariances,
        max(np.mean(dfs), 1),
        rule=request.rule,
        confidence=request.confidence,
        full_output=request.full_output,
    )


def _find_formula_columns(formula: str, known: list[Hashable]) -> list[Hashable]:
    formulaic = import_optional("formulaic")
    if not (isinstance(formula, str) and "~" in formula):
        raise ValueError(f"formula must be a string such as 'y ~ x + z', not {format_value(formula)}.")
    try:
        variables = sorted(map(str, formulaic.Formula(formula).required_variables))
    except formulaic.errors.FormulaicError as error:
        raise ValueError(f"The formula {format_value(formula)} is invalid: {error}") from None
    # required_variables omits the arguments of some stateful transforms, such as bs(age).
    mentioned = [name for match in _NAME_PATTERN.findall(formula) for name in match if name and name in known]
    return check_columns(list(dict.fromkeys([*variables, *mentioned])), known, "formula")


def _fit_tables(
    request: Request, formula: str, family: str, names: list[Hashable], offset_names: list[Hashable]
) -> Iterator[tuple[pd.Series, np.ndarray, float]]:
    """Yield each imputation's coefficients, covariance and residual degrees of freedom."""
    formulaic = import_optional("formulaic")
    # Later tables reuse the first one's specification, so that spline knots and centring are the same in all.
    specification = formulaic.ModelSpec.from_spec(formula, na_action="raise", output="numpy")
    all_names = [*names, *offset_names]
    for imputation_index in range(len(request.imputations)):
        columns = request.imputations.read_columns(all_names, imputation_index)
        is_applicable = request.find_applicable_rows(columns, imputation_index)
        partition = request.partition_rows(imputation_index, request.counts_households(all_names), is_applicable)
        if partition.n_clusters[0] < 2:
            raise ValueError(f"Imputation {imputation_index} has fewer than 2 clusters or rows left to analyse.")
        rows = np.flatnonzero(partition.weights > 0)
        data = pd.DataFrame({name: _convert_variable(columns[name].iloc[rows], name) for name in names})
        try:
            with warnings.catch_warnings(action="error", category=formulaic.errors.DataMismatchWarning):
                matrices = specification.get_model_matrix(data, context={})
        except (formulaic.errors.FormulaicError, formulaic.errors.DataMismatchWarning, ValueError) as error:
            raise ValueError(
                f"The formula {format_value(formula)} cannot be evaluated in imputation {imputation_index}: {error}"
            ) from None
        specification = matrices.model_spec
        terms = pd.Index(specification.rhs.column_names)
        features = np.zeros((len(columns), len(terms)), order="F")
        features[rows] = matrices.rhs
        response = np.zeros(len(columns))
        response[rows] = _read_response(np.asarray(matrices.lhs, float), specification.lhs, family)
        if len(invalid_terms := terms[~np.isfinite(features).all(axis=0)]):
            raise ValueError(f"The terms {format_values(invalid_terms)} are infinite in imputation {imputation_index}.")
        if collinear_terms := find_collinear_terms(features, terms):
            raise ValueError(
                f"The terms {format_values(collinear_terms)} are zero or collinear in imputation {imputation_index}. "
                "If a category is absent from some tables, merge it with another."
            )
        offset = convert_to_numbers(columns[offset_names[0]], offset_names[0]) if offset_names else None
        coefficients, covariance = fit_glm(response, features, offset, family, request.design, partition)
        if len(undefined_terms := terms[np.isnan(np.diag(covariance))]):
            raise ValueError(
                f"The terms {format_values(undefined_terms)} have no finite estimate in imputation {imputation_index}"
                f"{' or in one of its replicates' * (request.design.replicates is not None)}: they separate the "
                "response perfectly. Merge rare categories or remove those terms."
            )
        yield pd.Series(coefficients, terms), covariance, partition.df[0] + 1 - len(terms)


def _convert_variable(column: pd.Series, name: Hashable) -> Any:
    """Return `column` as floats, integers, or a Categorical without unused categories."""
    if isinstance(column.dtype, pd.CategoricalDtype) or not is_numeric_column(column):
        return pd.Categorical(column).remove_unused_categories()
    return column.to_numpy(np.int64) if column.dtype.kind in "iu" else convert_to_numbers(column, name)


def _read_response(matrix: np.ndarray, specification: Any, family: str) -> np.ndarray:
    """Return the response vector. The second level of a binomial model's two-level response is the success."""
    name = " + ".join(map(str, specification.formula))
    is_categorical = bool(specification.factor_contrasts)
    if len(specification.formula) != 1 or matrix.shape[1] != 1 + (is_categorical and family == "binomial"):
        raise ValueError(
            f"The response {format_value(name)} must be one numeric column, or for family='binomial' have two "
            f"categories, but it expands to {format_values(specification.column_names)}. Define it with assign."
        )
    response = matrix[:, -1]
    low, high = _RESPONSE_RANGES[family]
    if len(invalid_values := response[~np.isfinite(response) | (response < low) | (response > high)]):
        raise ValueError(
            f"With family={family!r} the response {format_value(name)} must be finite and in [{low}, {high}], but it "
            f"has the value {invalid_values[0]:g}."
        )
    return response
