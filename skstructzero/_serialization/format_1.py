"""Migrates format 1, whose pickles name private classes in modules that no longer exist.

Pickle imports those names before any `__setstate__` runs, so `register_modules` makes them resolve. Fields are
passed to the current classes by position, in the order that format 1 had.
"""

import dataclasses
import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from .records import CODEC_BY_TAG, map_state

_PADDING = 16  # Format 1 padded each group of classes to a multiple of this.

# By module and class: the tag of the current class, for named tuples and for classes that migrate their own state.
_TAGS = {
    "_estimators.flat": {"TruncatedLCMImputer": "truncated_lcm_imputer"},
    "_estimators.household": {"HouseholdDPMPMImputer": "household_dpmpm_imputer"},
    "_estimators.linear_bayes": {"LinearBayesProportion": "linear_bayes_proportion"},
    "_evaluation.amputation": {"Hiding": "mask_specification"},
    "_evaluation.features": {"DesignMatrix": "design_matrix"},
    "_evaluation.prediction": {
        "MultipleImputationClassifier": "multiple_imputation_classifier",
        "MultipleImputationRegressor": "multiple_imputation_regressor",
    },
    "_evaluation.scorer": {"ImputationScorer": "imputation_scorer"},
    "_inference.imputations": {"Imputations": "imputations"},
    "_input.roster": {"Roster": "roster"},
    "_linear_bayes.estimates": {"Areas": "area_estimates", "Total": "total_estimate"},
    "_linear_bayes.results": {"Result": "column_estimates"},
    "_rules.formula": {"Rule": "rule", "Term": "term"},
    "_samplers.chains": {"Schedule": "schedule"},
    "_samplers.flat.chain": {"FlatDraw": "flat_draw"},
    "_samplers.household.model": {"Design": "household_design", "HouseholdDraw": "household_draw"},
    "_tables.fills": {"Fills": "fills"},
}


class _LegacyObject:
    """Holds the attributes of a format 1 dataclass until its owner is migrated by `migrate(attributes)`."""

    migrate: Callable[[dict[str, Any]], Any]


def _build(tag: str, *fields: Any) -> Any:
    return CODEC_BY_TAG[tag].build(*fields)


def _select_fields(tag: str, names: str) -> Callable[[dict[str, Any]], Any]:
    return lambda state: _build(tag, *(state[name] for name in names.split()))


def _migrate_survey(state: dict[str, Any]) -> tuple[Any, Any]:
    source = _select_fields("source_table", "table container missing repaired violations")
    dataset = _select_fields("dataset", "columns codes in_doubt usable roster households household_columns rules")
    return source(state), dataset(state)


def _migrate_container(state: dict[str, Any]) -> Any:
    types = state["types"]
    if state["kind"] == "polars":
        types = {name: type(dtype).__name__ for name, dtype in types.items()}
    return _build("container", state["kind"], types)


def _migrate_household_posterior(state: dict[str, Any]) -> Any:
    n_household_classes, n_person_classes, _ = state["design"]
    stride = -(-n_person_classes // _PADDING) * _PADDING
    person_columns = (stride * np.arange(n_household_classes)[:, None] + np.arange(n_person_classes)).ravel()
    draws = [
        _build("household_draw", shared[:, :n_household_classes].copy(), person.take(person_columns, axis=1), *rest)
        for shared, person, *rest in state["draws"]
    ]
    return _build("household_posterior", draws, state["design"], state["pooled"], state["log_possible"])


_MIGRATIONS: dict[str, dict[str, Callable[[dict[str, Any]], Any]]] = {
    "_input.codebook": {
        "Codebook": _select_fields(
            "codebook", "names columns missing_codes rules skips comparisons household_id household_columns head sizes"
        )
    },
    "_input.survey": {"Survey": _migrate_survey},
    "_linear_bayes.posterior": {
        "AreaPosterior": _select_fields(
            "area_posterior", "concentrations by n_rows n_levels has_rules tilts evidence mean"
        )
    },
    "_samplers.flat.posterior": {"FlatPosterior": _select_fields("flat_posterior", "draws n_levels")},
    "_samplers.household.posterior": {"HouseholdPosterior": _migrate_household_posterior},
    "_samplers.trace": {"Trace": _select_fields("trace", "values names columns n_kept")},
    "_tables.column": {"Column": _select_fields("column", "name labels ordered skippable donors bin_starts unseen")},
    "_tables.containers": {"Container": _migrate_container},
}


def register_modules() -> None:
    """Make every module and class that a format 1 pickle names importable."""
    for path in [*_TAGS, *_MIGRATIONS]:
        parts = path.split(".")
        for length in range(1, len(parts) + 1):
            name = ".".join(["skstructzero", *parts[:length]])
            module = sys.modules.setdefault(name, ModuleType(name))
            module.__path__ = []
        vars(module)["__getattr__"] = partial(_resolve_class, path)


def _resolve_class(path: str, name: str) -> Any:
    if name in _TAGS.get(path, {}):
        return CODEC_BY_TAG[_TAGS[path][name]].build
    if name in _MIGRATIONS.get(path, {}):
        return type(name, (_LegacyObject,), {"migrate": staticmethod(_MIGRATIONS[path][name])})
    raise AttributeError(name)


def migrate_state(owner: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of `owner`, given its format 1 `state`."""

    def migrate(value: Any, visit: Callable[[Any], Any]) -> Any:
        return value.migrate(visit(vars(value))) if isinstance(value, _LegacyObject) else value

    state = map_state(state, migrate)
    if dataclasses.is_dataclass(owner):
        return dict(zip((field.name for field in dataclasses.fields(owner)), state.values(), strict=False))
    parameters = inspect.signature(type(owner)).parameters.values()
    state = {item.name: item.default for item in parameters if item.default is not item.empty} | state
    if "_posterior" in state:
        fields = [state.pop(name) for name in ("_codebook", "_survey", "_posterior", "_transform_seed", "_stream")]
        state["model_"] = _build("fitted_model", fields[0], *fields[1], *fields[2:])
        state["inferred_skips_"] = {}
    if "_chain_ends" in state:
        del state["_chain_ends"]
        state["n_cycles_"] = 0
        state["_warm_start_settings"] = state.pop("_model")
        state["_warm_start_settings"].pop("the table", None)
    return state
