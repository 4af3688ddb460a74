"""Edge cases of constraints and rosters in the household sampler's layout."""

import numpy as np
import pandas as pd
import pytest
from estimators import build, short_fits

from skstructzero import RuleError, ampute

pytestmark = short_fits

LAYOUT = {"household_id": "home", "household_columns": ["tenure"]}


def make_roster():
    """Return households of three that violate none of the rules below."""
    rng = np.random.default_rng(0)
    rents = rng.random(40).repeat(3) < 0.5
    return pd.DataFrame(
        {
            "home": np.arange(40).repeat(3),
            "tenure": np.where(rents, "rents", "owns"),
            "role": ["head", "spouse", "child"] * 40,
            "pet": np.where(rents, "none", rng.choice(["none", "cat"], 120)),
            "room": np.concatenate([rng.permutation(4)[:3] for _ in range(40)]),
        }
    )


def has_renter_with_cat(table):
    return ((table["tenure"] == "rents") & (table["pet"] == "cat")).any()


@pytest.mark.parametrize(
    ("rule", "head", "is_violated"),
    [
        ("tenure == 'rents' and pet == 'cat'", None, has_renter_with_cat),
        ("count(tenure == 'rents' and pet == 'cat') > 0", None, has_renter_with_cat),
        ("room == other.room", None, lambda table: table.duplicated(["home", "room"]).any()),
        ("tenure == 'rents' and other.pet == 'cat'", "role == 'head'", has_renter_with_cat),
    ],
)
def test_imputation_satisfies_rule_on_column_read_only_by_another_scope(rule, head, is_violated):
    incomplete = ampute(make_roster(), 0.4, columns=["tenure", "pet", "room"], random_state=0, **LAYOUT)
    imputer = build("household", structural_zeros=[rule], head=head, **LAYOUT).fit(incomplete)
    for table in imputer.transform(incomplete), imputer.sample(50), *imputer.sample_imputations(3):
        assert table.notna().all(axis=None)
        assert not is_violated(table)


def test_conditional_count_without_person_columns_raises():
    imputer = build("household", structural_zeros=["count(tenure == 'rents') > 3"], **LAYOUT)
    with pytest.raises(RuleError, match=r"Use count\(\)"):
        imputer.fit(make_roster()[["home", "tenure"]])


def test_unseen_household_label_produces_no_zero_probability_row():
    new_households = make_roster()[:6].assign(tenure=["squats", None, None, "owns", None, "owns"])
    with pytest.warns(UserWarning, match="not seen at fit"):
        probabilities = build("household", **LAYOUT).fit(make_roster()).impute_proba(new_households)["tenure"]
    assert probabilities.to_dict("index") == {4: {"owns": 1.0, "rents": 0.0}}
