"""Rows of totals, and rosters without a household id."""

import numpy as np
import pandas as pd
import pytest
from estimators import ESTIMATORS, build_mixture, short_fits

from skstructzero._data.factorized import factorize_column
from skstructzero._encoding.stray_rows import reject_total_rows

pytestmark = short_fits


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"region": ["north", "south"] * 100, "amount": rng.integers(50, 150, 200).astype(float)})
    return table.mask(rng.random(table.shape) < 0.2)


def append_row(table, label, amount, index=999):
    return pd.concat([table, pd.DataFrame({"region": [label], "amount": [amount]}, [index])])


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("label", ["Total", None])
def test_total_row_raises(name, label, people):
    with pytest.raises(ValueError, match=r"Row 999 holds the total .*'amount'.*drop\(index=\[999\]\)"):
        build_mixture(name).fit(append_row(people, label, people["amount"].sum()))


@pytest.mark.parametrize("variant", ["first", "shuffled", "rounded", "stale", "codes", "index"])
def test_other_forms_of_a_total_raise(variant, people):
    amounts = people["amount"]
    total = amounts.sum()
    table = {
        "first": append_row(people, None, total)[::-1],
        "shuffled": append_row(people, None, total).sample(frac=1, random_state=0),
        "rounded": append_row(people.assign(amount=amounts / 7), None, round(total / 7)),
        "stale": append_row(people, "TOTAL:", 1.2 * total),
        "codes": append_row(people.fillna({"amount": -9}), None, amounts.fillna(-9).sum()),
        "index": append_row(people, None, 1.2 * total, "Grand total"),
    }[variant]
    with pytest.raises(ValueError, match=r"Row (999|'Grand total') holds the total"):
        build_mixture("linear", missing_values=-9).fit(table)


def test_subtotals_raise(people):
    table = append_row(people, "Subtotal", people["amount"][:90].sum(), 998)
    with pytest.raises(ValueError, match="Rows 998, 999 hold the total"):
        build_mixture("linear").fit(append_row(table, "Subtotal", people["amount"][90:].sum()))


def test_total_of_the_weights_raises(people):
    people["amount"] = people["amount"].fillna(1)
    with pytest.raises(ValueError, match="Row 999 holds the total"):
        build_mixture("linear", weights="amount").fit(append_row(people, None, people["amount"].sum()))


def test_outliers_and_declared_types_are_accepted(people):
    total = people["amount"].sum()
    for table, settings in [
        (append_row(people, "north", 1.5 * total), {}),
        (append_row(people, "total", 200), {}),
        (append_row(people, None, total), {"column_types": {"amount": "binned"}}),
    ]:
        assert build_mixture("linear", **settings).fit_transform(table).loc[999, "amount"] == table.loc[999, "amount"]


def test_random_heavy_tailed_columns_are_accepted():
    rng = np.random.default_rng(0)
    for n_rows in rng.integers(3, 60, 500):
        column = pd.Series(np.floor(rng.pareto(0.8, n_rows)), name="amount")
        reject_total_rows(column.to_frame(), {"amount": factorize_column(column, [])})


HOUSEHOLDS = np.arange(200).repeat(3)


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("home", HOUSEHOLDS * 7),
        ("home", np.random.default_rng(0).permutation(HOUSEHOLDS)),
        ("home", [f"A{number}" for number in HOUSEHOLDS]),
        ("HH_ID", HOUSEHOLDS[:9]),
    ],
)
def test_roster_without_household_id_raises(name, ids):
    table = pd.DataFrame({"sex": np.arange(len(ids)) % 2, name: ids})
    with pytest.raises(ValueError, match=f"Pass household_id='{name}'"):
        build_mixture("household").fit(table)


def test_head_without_household_id_raises():
    with pytest.raises(ValueError, match="need household_id"):
        build_mixture("household", head="relation == 'head'").fit(pd.DataFrame({"relation": ["head", "child"]}))
