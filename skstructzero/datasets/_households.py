"""A simulated roster of people in households."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from ._draws import (
    AREA_PROPORTIONS,
    AREAS,
    EMPLOYMENT,
    MARITAL,
    SEXES,
    build_bunch,
    build_categorical,
    check_arguments,
    draw_levels,
    draw_missing_mask,
)

_RELATIONS = ["head", "spouse", "child", "parent"]
_HEAD = 0
_SINGLE = 0
_MARRIED = 1
_WIDOWED = 3
_MAX_AGE = 95
_RULES = {
    "heads are adults": "head.age < 18",
    "children are single": "age < 16 and marital != 'single'",
    "couples are married": "relation == 'spouse' and (marital != 'married' or head.marital != 'married')",
    "one spouse at most": "count(relation == 'spouse') > 1",
    "children are younger than the head": "relation == 'child' and head.age - age < 14",
    "parents are older than the head": "relation == 'parent' and age - head.age < 14",
    "children are younger than the spouse": "relation == 'child' and other.relation == 'spouse' and age >= other.age",
}


def make_households(n_households: int = 1000, *, missing_rate: float = 0.2, random_state: Any = None) -> Bunch:
    """Simulate a roster with one row per person, in households of one to eight.

    Members resemble their head: a spouse is about as old, and most share the head's `language`.
    Nobody under 16 is asked about `employment`. `area` is always observed, and so is the head's `relation`.
    Households in the countryside have the lowest response rate and most often own their home, so the proportion of
    owners among respondents is too low.

    Parameters
    ----------
    n_households : int, default=1000
        The number of households.
    missing_rate : float, default=0.2
        The proportion of the other values that are missing. `tenure` is missing for a whole household.
    random_state : int or Generator, optional
        The seed.

    Returns
    -------
    Bunch
        `data` is the table with its missing values, and `truth` the same without them. Skipped cells are
        missing in both. `structural_zeros` holds the named rules, `not_applicable` the skips, and
        `settings` every keyword argument that describes the table to `HouseholdDPMPMImputer`.

    Examples
    --------
    >>> roster = make_households(200, random_state=0)
    >>> roster.data["household"].nunique()
    200
    >>> roster.structural_zeros["one spouse at most"]
    "count(relation == 'spouse') > 1"
    """
    check_arguments(n_households, "n_households", missing_rate)
    rng = np.random.default_rng(random_state)
    area = rng.choice(len(AREAS), n_households, p=AREA_PROPORTIONS)
    truth = _draw_roster(rng, area)
    household = truth["household"].to_numpy() - 1
    missing_masks = {name: draw_missing_mask(rng, area[household], missing_rate) for name in truth.loc[:, "relation":]}
    missing_masks["relation"] &= (truth["relation"] != "head").to_numpy()
    missing_masks["tenure"] = draw_missing_mask(rng, area, missing_rate)[household]
    return build_bunch(
        truth.assign(**{name: truth[name].mask(mask) for name, mask in missing_masks.items()}),
        truth,
        structural_zeros=dict(_RULES),
        not_applicable={"employment": "age < 16"},
        categories={"age": list(range(_MAX_AGE + 1))},  # A small roster may lack every feasible age of a missing cell.
        household_id="household",
        household_columns=["area", "tenure"],
        head="relation == 'head'",
    )


def _draw_roster(rng: np.random.Generator, area: np.ndarray) -> pd.DataFrame:
    n_households = len(area)
    head_age = 19 + (70 * rng.beta(1.8 + 0.4 * area, 2.4)).astype(int)
    life_stage = np.digitize(head_age, [30, 55, 70])
    head_marital = draw_levels(rng, [[62, 35, 3, 0], [14, 72, 12, 2], [6, 66, 16, 12], [4, 46, 6, 44]], life_stage)
    head_sex = rng.integers(2, size=n_households)
    head_language = draw_levels(rng, [[52, 24, 24], [72, 22, 6], [90, 8, 2]], area)
    tenure = rng.random(n_households) < np.array([0.25, 0.6, 0.9])[area] * np.array([0.5, 1, 1.08, 1.08])[life_stage]

    has_spouse = (head_marital == _MARRIED) & (rng.random(n_households) < 0.95)
    fertility = np.array([0.7, 1.7, 0.4, 0.1])[life_stage] * np.where(has_spouse, 1, 0.35) * (0.8 + 0.25 * area)
    has_parent = (head_age < 60) & (rng.random(n_households) < 0.04 + 0.04 * area)
    member_counts = np.column_stack(
        [np.ones(n_households, int), has_spouse, rng.poisson(fertility).clip(max=5), has_parent]
    )
    household_index, relation = np.divmod(
        np.repeat(np.arange(member_counts.size), member_counts.ravel()), len(_RELATIONS)
    )

    n_people = len(household_index)
    spouse_age = (head_age + rng.normal(2 - 4 * head_sex, 3)).round().astype(int).clip(18, _MAX_AGE)
    younger_partner_age = np.where(has_spouse, np.minimum(head_age, spouse_age), head_age)[household_index]
    child_age = younger_partner_age - rng.integers(18, np.minimum(younger_partner_age, 38) + 1)
    parent_age = head_age[household_index] + rng.integers(20, 36, n_people)
    age = np.choose(relation, [head_age[household_index], spouse_age[household_index], child_age, parent_age])
    random_sex = rng.integers(2, size=n_people)
    sex = np.choose(
        relation,
        [head_sex[household_index], head_sex[household_index] ^ (rng.random(n_people) < 0.97), random_sex, random_sex],
    )
    marital = np.choose(relation, [head_marital[household_index], _MARRIED, _SINGLE, _WIDOWED])
    has_own_language = (relation != _HEAD) & (rng.random(n_people) < 0.08)
    language = np.where(has_own_language, rng.integers(3, size=n_people), head_language[household_index])
    employment_weights = [[25, 10, 65, 0], [86, 11, 3, 0], [6, 1, 0, 93]]
    return pd.DataFrame(
        {
            "household": household_index + 1,
            "area": build_categorical(area[household_index], AREAS),
            "tenure": build_categorical(tenure[household_index].astype(int), ["rented", "owned"]),
            "relation": build_categorical(relation, _RELATIONS),
            "sex": build_categorical(sex, SEXES),
            "age": pd.array(age, dtype="Int64"),
            "marital": build_categorical(marital, MARITAL),
            "language": build_categorical(language, ["English", "Spanish", "Chinese"]),
            "employment": build_categorical(
                draw_levels(rng, employment_weights, np.digitize(age, [24, 65])), EMPLOYMENT, age >= 16
            ),
        }
    )
