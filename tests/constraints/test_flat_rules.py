"""Compare diagrams of random rule sets with a brute-force reference, in which pandas evaluates the same text."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from estimators import build, short_fits
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from skstructzero import RuleError, find_violations
from skstructzero._constraints.declarations import read_rules
from skstructzero._constraints.flat import FlatConstraints
from skstructzero._constraints.parser import Parser
from skstructzero._data.column import Column
from skstructzero._data.factorized import MISSING_CODE

LABELS = {"a": [0, 1, 2], "b": [-1, 2, 5], "c": [1, 2], "d": ["x", "y", "z"], "e": ["y", "z"]}
COLUMNS = [Column(name, pd.Index(labels)) for name, labels in LABELS.items()]
COMPLETE_RECORDS = pd.DataFrame(product(*LABELS.values()), columns=list(LABELS))
COMPLETE_CODES = np.array(list(product(*(range(len(labels)) for labels in LABELS.values()))))
RECORDS = np.array(list(product(*(range(MISSING_CODE, len(labels)) for labels in LABELS.values()))), np.int16)
# For each record with missing values and each complete record, the observed cells in which they differ.
MISMATCH_MASK = (RECORDS[:, None] != COMPLETE_CODES) & (RECORDS[:, None] != MISSING_CODE)
IS_COMPLETION = ~MISMATCH_MASK.any(axis=2)


def format_strategies(template, *strategies):
    return st.builds(template.format, *strategies)


numeric_columns = st.sampled_from("abc")
order_operators = st.sampled_from(["<", "<=", ">", ">="])
comparisons = st.one_of(
    *(
        format_strategies(f"{name} {{}} {{!r}}", st.sampled_from(["==", "!="]), st.sampled_from(labels))
        | format_strategies(
            f"{name} {{}} {{!r}}", st.sampled_from(["in", "not in"]), st.lists(st.sampled_from(labels), min_size=1)
        )
        for name, labels in LABELS.items()
    ),
    format_strategies("{} {} {}", numeric_columns, order_operators | st.sampled_from(["==", "!="]), numeric_columns),
    format_strategies("{} {} {} {} 2", st.integers(-1, 2), order_operators, numeric_columns, order_operators),
    format_strategies(
        "abs({} - {}) + 2 * {} {} {}",
        numeric_columns,
        numeric_columns,
        numeric_columns,
        order_operators,
        st.integers(0, 6),
    ),
    format_strategies("-{} {} 0.5", numeric_columns, order_operators),
    st.sampled_from(["d == e", "d != e"]),
)
conditions = st.recursive(
    comparisons,
    lambda inner: (
        format_strategies("not ({})", inner)
        | format_strategies("({}) {} ({})", inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=3,
)
rule_sets = st.lists(format_strategies("({}) and ({})", conditions, conditions), min_size=1, max_size=6)


def evaluate_rules(rules):
    return np.array([COMPLETE_RECORDS.eval(rule, engine="python") for rule in rules])


def find_infeasible(violations):
    return ~(IS_COMPLETION & ~violations.any(axis=0)).any(axis=1)


def compile_constraints(rules):
    return FlatConstraints(read_rules(rules, Parser(list(LABELS))), COLUMNS)


@given(rule_sets)
def test_feasibility_matches_brute_force(rules):
    expected = find_infeasible(evaluate_rules(rules))
    if expected.all():
        with pytest.raises(RuleError, match="no feasible record"):
            compile_constraints(rules)
    else:
        np.testing.assert_array_equal(compile_constraints(rules).find_infeasible_records(RECORDS), expected)


@settings(max_examples=40)
@given(rule_sets)
@example(["d == e and a == 0", "d != e and a == 0", "a != 0 and b == -1"])
def test_conflicts_are_individually_violated_rules_or_a_minimal_conflict_set(rules):
    violations = evaluate_rules(rules)
    violating_records = np.flatnonzero(find_infeasible(violations))
    assume(0 < len(violating_records) < len(RECORDS))
    subsets = [subset for size in range(len(rules) + 1) for subset in combinations(range(len(rules)), size)]
    infeasible_by_subset = {subset: find_infeasible(violations[list(subset)]) for subset in subsets}
    for record, conflict_set in zip(
        violating_records, compile_constraints(rules).find_conflicts(RECORDS[violating_records]), strict=True
    ):
        if violated_alone := [rule for rule in range(len(rules)) if infeasible_by_subset[(rule,)][record]]:
            assert conflict_set == violated_alone
        else:
            assert infeasible_by_subset[tuple(conflict_set)][record]
            assert not any(
                infeasible_by_subset[proper_subset][record]
                for proper_subset in combinations(conflict_set, len(conflict_set) - 1)
            )


@settings(max_examples=60)
@given(rule_sets)
def test_error_localization_masks_minimum_cell_count(rules):
    is_feasible = ~evaluate_rules(rules).any(axis=0)
    assume(is_feasible.any())
    error_mask = compile_constraints(rules).localize_errors(RECORDS)
    np.testing.assert_array_equal(error_mask.sum(axis=1), MISMATCH_MASK[:, is_feasible].sum(axis=2).min(axis=1))
    assert (~(MISMATCH_MASK[:, is_feasible] & ~error_mask[:, None]).any(axis=2)).any(axis=1).all()


PEOPLE = pd.DataFrame(
    {
        "band": pd.Categorical(["young", "young", "old", "mid"], ["young", "mid", "old"], ordered=True),
        "job title": ["boss", "none", "boss", "boss"],
        "veteran": [True, False, True, False],
    }
)


@pytest.mark.parametrize(
    "rules",
    [
        "band < 'old' and `job title` == 'boss'",
        ["(band <= 'mid') & ~(`job title` != 'boss')"],
        ["band == 'young' and veteran", "band == 'mid' and\nnot veteran"],
        [{"band": ["young", "mid"], "job title": "boss"}],
        {"first": {"band": "young", "veteran": True}, "second": "'young' < band < 'old'"},
        pd.DataFrame({"band": ["young", "mid", "mid"], "job title": ["boss", None, "boss"], "veteran": ""}),
    ],
    ids=["string", "symbols", "boolean", "dict", "named", "margins"],
)
def test_every_declaration_format_finds_same_violations(rules):
    assert find_violations(PEOPLE, rules)["row"].tolist() == [0, 3]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"band": "young", "job title": "boss"}, "put it in a list"),
        (["`job title` < 'boss'"], "no order"),
        (["band == `job title`"], "no label in common"),
        (["band == None"], "not missing values"),
        (["head.band == 'young'"], "need households"),
        (["band.isna()"], "not a condition"),
        ([{"band": []}], "needs a label"),
        ([3], "a rule is a string"),
        (pd.DataFrame({"band": ["young", None]}), "only missing values"),
        (["veteran", "not veteran"], "no feasible record"),
    ],
)
def test_invalid_rule_raises_descriptive_error(rules, message):
    with pytest.raises(RuleError, match=message):
        find_violations(PEOPLE, rules)


@pytest.mark.parametrize(
    ("column", "rule"),
    [
        (pd.cut([3, 40], [0, 15, 99]), "x == '(0, 15]'"),
        (pd.cut([3, 40], [0, 15, 99]), "x < '(15, 99]'"),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), "x == '2020-01-01'"),
        (pd.period_range("2020-01", periods=2, freq="M"), "x in ['2020-01']"),
        (np.float32([0.1, 0.3]), "x == 0.1"),
        (np.float32([0.1, 0.3]), "x <= 0.1"),
        (np.array([2**60 + 1, 2**60]), f"x == {2**60 + 1}"),
        (np.uint8([3, 200]), "x - 100 < 0"),
    ],
)
def test_rules_match_labels_of_every_dtype(column, rule):
    assert find_violations(pd.DataFrame({"x": column}), [rule])["row"].tolist() == [0]


@short_fits
@pytest.mark.filterwarnings("ignore:Some labels were not seen")
@pytest.mark.parametrize("name", ["flat", "joint", "linear"])
def test_unconstrained_unseen_label_does_not_change_mixture_weights(name):
    table = pd.DataFrame({"x": ["a", "b"] * 20, "y": ["u", "v"] * 20, "z": ["p", "q", "q", "q"] * 10})
    estimator = build(name, structural_zeros=[{"x": "a", "y": "v"}, {"x": "b", "y": "u"}]).fit(table)
    new_table = pd.DataFrame({"x": ["new", None, "new", "newer"], "y": ["u", "u", "v", None], "z": None})
    probabilities = np.exp(estimator.score_samples(new_table))
    assert [probabilities[0] + probabilities[2], probabilities[3]] == pytest.approx([1, 1], abs=1e-4)
    assert probabilities[1] == pytest.approx(np.exp(estimator.score_samples(new_table[1:2]))[0])
