"""Impute a household roster under edit rules of the kind that a census uses, and estimate from it."""

from skstructzero import HouseholdDPMPMImputer, find_violations
from skstructzero.datasets import make_households

roster = make_households(400, random_state=0)
rules = {
    "the head is an adult": "head.age < 18",
    "one spouse at most": "count(relation == 'spouse') > 1",
    "two parents at most": "count(relation == 'parent') > 2",
    "nobody marries under 16": "age < 16 and marital != 'single'",
    "a couple is married": "relation == 'spouse' and (marital != 'married' or head.marital != 'married')",
    "a couple is under 50 years apart": "relation == 'spouse' and abs(age - head.age) >= 50",
    "a child is 14 years younger": "relation == 'child' and head.age - age < 14",
    "a parent is 14 years older": "relation == 'parent' and age - head.age < 14",
}
table_settings = {
    "household_id": "household",
    "household_columns": ["area", "tenure"],
    "head": "relation == 'head'",
    "not_applicable": {"employment": "age < 16"},
    "categories": {"age": range(96)},
}
imputations = HouseholdDPMPMImputer(rules, **table_settings, random_state=0).fit(roster.data).sample_imputations(20)
print(imputations)
print(
    "Rows of impossible households:", sum(len(find_violations(table, rules, **table_settings)) for table in imputations)
)


def estimate_close_age_proportion(table):
    """Return the proportion of couples who are under 5 years apart, and its variance."""
    head, spouse = (
        table[table["relation"] == relation].set_index("household")["age"] for relation in ("head", "spouse")
    )
    is_close = (head - spouse).dropna().abs() < 5
    return is_close.mean(), is_close.sem() ** 2


owners = imputations.proportions("tenure").loc[("tenure", "owned")]
true_owners = roster.truth.drop_duplicates("household")["tenure"].eq("owned").mean()
couples = imputations.pool(estimate_close_age_proportion).iloc[0]
for name, pooled, truth in (
    ("Households that own their home", owners, true_owners),
    ("Couples under 5 years apart", couples, estimate_close_age_proportion(roster.truth)[0]),
):
    print(f"{name}: {pooled.estimate:.2f} ({pooled.low:.2f} to {pooled.high:.2f}), truth {truth:.2f}")
