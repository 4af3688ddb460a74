"""A simulated survey of individuals."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from ._draws import (
    AREA_PROPORTIONS,
    AREAS,
    EDUCATION,
    EMPLOYMENT,
    MARITAL,
    SEXES,
    build_bunch,
    build_categorical,
    check_arguments,
    draw_levels,
    draw_missing_mask,
)

_AGES = ["0-14", "15-24", "25-44", "45-64", "65+"]
_RULES = {
    "children are single": "age == '0-14' and marital != 'single'",
    "children have no diploma": "age == '0-14' and education > 'primary'",
    "the young are not retired": "age < '45-64' and employment == 'retired'",
    "professionals have a diploma": "occupation == 'professional' and education < 'secondary'",
}
_SKIPS = {
    "employment": "age == '0-14'",
    "occupation": "employment != 'employed'",
    "smokes": "age == '0-14'",
    "cigarettes": "smokes == 'no'",
}
_COMMENTS = ["None", "Call back after six", "Answered by a relative", "Interview cut short", "Dog at the gate"]
_REFUSED_INCOME = -9
_CLUSTERS_PER_STRATUM = 12


def make_survey(
    n_rows: int = 2000, *, missing_rate: float = 0.2, messy: bool = False, random_state: Any = None
) -> Bunch:
    """Simulate a survey of individuals, with skip patterns, impossible combinations and missing values.

    Children are not asked about `employment` or `smokes`; only the employed have an `occupation`,
    and only smokers `cigarettes`. `area` is always observed. People in the countryside have the lowest rates of
    response and of `internet`, so its proportion among respondents is too high.

    Parameters
    ----------
    n_rows : int, default=2000
        The number of people.
    missing_rate : float, default=0.2
        The proportion of values that are missing, except in `area`.
    messy : bool, default=False
        Whether to add features of real survey files: `id`, `stratum`, `cluster`, `weight`, `interviewed`
        (a date), `comment` (free text), a numeric `income`, codes for a refusal in `income` and
        `smokes`, and one married child in every 400 rows.
    random_state : int or Generator, optional
        The seed.

    Returns
    -------
    Bunch
        `data` is the table with its missing values, and `truth` the same without them or errors. Skipped
        cells are missing in both. `structural_zeros` holds the named rules, `not_applicable` the
        skips, and `settings` every keyword argument that describes the table to an imputer.

    Examples
    --------
    >>> survey = make_survey(500, random_state=0)
    >>> survey.data.shape
    (500, 10)
    >>> survey.not_applicable["occupation"]
    "employment != 'employed'"
    """
    check_arguments(n_rows, "n_rows", missing_rate)
    rng = np.random.default_rng(random_state)
    truth = _draw_people(rng, n_rows)
    area = truth["area"].cat.codes.to_numpy()
    data = truth.assign(
        **{name: truth[name].mask(draw_missing_mask(rng, area, missing_rate)) for name in truth.columns[1:]}
    )
    if not messy:
        return build_bunch(data, truth, structural_zeros=dict(_RULES), not_applicable=dict(_SKIPS))

    fieldwork = _draw_fieldwork(rng, area)
    income = _draw_income(rng, truth)
    truth = fieldwork.join(truth).assign(income=income)
    data = fieldwork.join(data).assign(
        income=np.where(draw_missing_mask(rng, area, missing_rate), _REFUSED_INCOME, income)
    )
    is_refused = data["smokes"].isna() & truth["smokes"].notna() & (rng.random(n_rows) < 0.5)
    data["smokes"] = data["smokes"].cat.add_categories("refused").mask(is_refused, "refused")
    child_rows = rng.permutation(np.flatnonzero(data["age"] == "0-14"))
    data.loc[child_rows[: -(-n_rows // 400)], "marital"] = "married"
    return build_bunch(
        data,
        truth,
        structural_zeros=dict(_RULES),
        not_applicable=dict(_SKIPS),
        missing_values={"smokes": ["refused"], "income": [_REFUSED_INCOME]},
        passthrough=list(fieldwork),
        on_violation="repair",
    )


def _draw_people(rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    area = rng.choice(len(AREAS), n_rows, p=AREA_PROPORTIONS)
    sex = rng.integers(2, size=n_rows)
    age = draw_levels(rng, [[15, 19, 36, 20, 10], [18, 13, 27, 26, 16], [20, 9, 19, 27, 25]], area)
    marital = draw_levels(rng, [[1, 0, 0, 0], [90, 9, 1, 0], [24, 67, 8, 1], [6, 74, 14, 6], [3, 50, 7, 40]], age)
    is_adult = age > 0
    education = np.where(
        is_adult,
        draw_levels(rng, [[1, 5, 32, 62], [3, 17, 62, 18], [12, 58, 26, 4], [42, 50, 7, 1]], area + (age == 4)),
        rng.integers(2, size=n_rows),
    )
    employment_weights = [[1, 0, 0, 0], [28, 10, 62, 0], [88, 9, 3, 0], [76, 8, 0, 16], [5, 1, 0, 94]]
    employment = draw_levels(rng, employment_weights, age)
    occupation = draw_levels(rng, [[70, 26, 4, 0], [48, 42, 10, 0], [7, 33, 48, 12], [1, 3, 16, 80]], education)
    smokes = rng.random(n_rows) < np.array([0.5, 0.42, 0.22, 0.07])[education] * np.array([0.6, 1.4])[sex]
    cigarettes = draw_levels(rng, [[66, 28, 6], [14, 42, 44]], sex)
    internet = rng.random(n_rows) < np.array([0.97, 0.8, 0.3])[area] * np.array([1, 1, 1, 0.9, 0.5])[age]
    is_employed = is_adult & (employment == 0)
    return pd.DataFrame(
        {
            "area": build_categorical(area, AREAS),
            "sex": build_categorical(sex, SEXES),
            "age": build_categorical(age, _AGES, ordered=True),
            "marital": build_categorical(marital, MARITAL),
            "education": build_categorical(education, EDUCATION, ordered=True),
            "employment": build_categorical(employment, EMPLOYMENT, is_adult),
            "occupation": build_categorical(occupation, ["farming", "manual", "services", "professional"], is_employed),
            "smokes": build_categorical(smokes.astype(int), ["no", "yes"], is_adult),
            "cigarettes": build_categorical(cigarettes, ["1-9", "10-19", "20+"], is_adult & smokes, ordered=True),
            "internet": build_categorical(internet.astype(int), ["no", "yes"]),
        }
    )


def _draw_fieldwork(rng: np.random.Generator, area: np.ndarray) -> pd.DataFrame:
    n_rows = len(area)
    cluster = rng.integers(_CLUSTERS_PER_STRATUM, size=n_rows)
    weights = np.array([[620.0], [480.0], [350.0]]) * rng.uniform(0.8, 1.25, (len(AREAS), _CLUSTERS_PER_STRATUM))
    return pd.DataFrame(
        {
            "id": 100_001 + np.arange(n_rows),
            "stratum": area.astype(int) + 1,
            "cluster": cluster + 1,
            "weight": weights[area, cluster].round(1),
            "interviewed": np.datetime64("2024-03-01", "s") + rng.integers(90, size=n_rows).astype("m8[D]"),
            "comment": pd.Series(rng.choice(np.array(_COMMENTS, object), n_rows)).mask(rng.random(n_rows) < 0.8),
        }
    )


def _draw_income(rng: np.random.Generator, people: pd.DataFrame) -> np.ndarray:
    # The last entry is indexed by the code -1 of a skipped cell.
    wage = np.array([14_000, 22_000, 31_000, 56_000, 0])[people["occupation"].cat.codes]
    benefit = np.array([0, 7_000, 3_000, 15_000, 0])[people["employment"].cat.codes]
    return ((wage + benefit) * rng.lognormal(0, 0.25, len(people))).round(-1).astype(int)
