"""Groups household rules by scope: the household, one member, or a pair of members.

After this step the head is not a member: the head's cells are household cells with the role "head", as
household columns are. `count(...)` counts members only.
"""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from ..exceptions import RuleError
from .declarations import name_rule_in_errors
from .formula import (
    FALSE,
    ROLES,
    TRUE,
    Rule,
    Term,
    build_conjunction,
    build_disjunction,
    find_atoms,
    find_variables,
    iter_subterms,
    negate,
    rewrite_term,
)

_MAX_EXPANDED_COUNTS = 6


class Scopes(NamedTuple):
    """The infeasibility conditions of each scope, each under the name of its source rule."""

    household: list[Rule]
    member: list[Rule]
    pair: list[Rule]


def group_by_scope(rules: Sequence[Rule], household_columns: Collection[Hashable], head: Term | None) -> Scopes:
    """Return `rules` grouped by scope, each expanded for every role that the head can take in it."""
    scopes = Scopes([], [], [])
    if head is not None:
        scopes.household.append(Rule("head", negate(_replace_roles(head, self="head"))))
        scopes.member.append(Rule("head", head))
    for name, condition in rules:
        with name_rule_in_errors(name):
            if head is None and any(subterm.op == "head" for subterm in iter_subterms(condition)):
                raise RuleError("'head.' needs the parameter head=, such as head=\"relation == 'head'\".")
            _add_rule(scopes, Rule(name, _assign_household_role(condition, household_columns)), head is not None)
    return scopes


def _add_rule(scopes: Scopes, rule: Rule, has_head: bool) -> None:
    name = rule.name
    condition = _rewrite_existential(rule.condition)
    roles = {variable.op for variable in find_variables(condition)}
    if "other" in roles:
        scopes.pair.append(Rule(name, _separate_head_counts(condition) if has_head else condition))
        with_head = [_replace_roles(condition, other="head"), _replace_roles(condition, self="head", other="self")]
        if has_head and "count" in roles:
            scopes.household.append(Rule(name, _expand_existential(build_disjunction(*with_head), separate_head=True)))
        elif has_head:
            scopes.member.extend(Rule(name, head_condition) for head_condition in with_head)
    elif "self" in roles:
        scopes.member.append(Rule(name, condition))
        if has_head:
            scopes.household.append(Rule(name, _replace_roles(condition, self="head")))
    else:
        scopes.household.append(Rule(name, _separate_head_counts(condition) if has_head else condition))


def _replace_roles(condition: Term, /, **roles: str) -> Term:
    """Replace the roles outside counts, whose conditions refer to the member being counted."""

    def replace_role(subterm: Term) -> Term | None:
        if subterm.op in roles:
            return subterm._replace(op=roles[subterm.op])
        return subterm if subterm.op == "count" else None

    return rewrite_term(condition, replace_role)


def _assign_household_role(condition: Term, household_columns: Collection[Hashable]) -> Term:
    return rewrite_term(
        condition,
        lambda subterm: (
            subterm._replace(op="head") if subterm.op in ROLES and subterm.value in household_columns else None
        ),
    )


def _find_counts(condition: Term) -> list[Term]:
    return [variable for variable in find_variables(condition) if variable.op == "count"]


def _rewrite_existential(condition: Term) -> Term:
    """Rewrite the existential "for some member" as an extra count, if `condition` has counts and member columns."""
    roles = {variable.op for variable in find_variables(condition)}
    if "count" not in roles or roles.isdisjoint(("self", "other")):
        return condition
    count_atoms = [atom for atom in find_atoms(condition) if _find_counts(atom)]
    if any(variable.op in ("self", "other") for atom in count_atoms for variable in find_variables(atom)):
        raise RuleError("count(condition) cannot be compared with a person's column.")
    if len(count_atoms) > _MAX_EXPANDED_COUNTS:
        raise RuleError(f"a rule about a person can compare at most {_MAX_EXPANDED_COUNTS} counts.")
    return condition if "other" in roles else _expand_existential(condition, separate_head=False)


def _expand_existential(condition: Term, *, separate_head: bool) -> Term:
    """Return a condition on counts alone. With `separate_head`, the head adds only to the original counts."""

    def expand_cases(residual: Term, unassigned_atoms: list[Term]) -> Term:
        if residual in (TRUE, FALSE):
            return residual
        if not unassigned_atoms:
            return Term(">", (Term("count", (residual,)), Term("constant", value=0)))
        atom, *remaining = unassigned_atoms
        if_true, if_false = (
            expand_cases(rewrite_term(residual, {atom: truth}.get), remaining) for truth in (TRUE, FALSE)
        )
        case = _separate_head_counts(atom) if separate_head else atom
        return build_disjunction(build_conjunction(case, if_true), build_conjunction(negate(case), if_false))

    return expand_cases(condition, [atom for atom in find_atoms(condition) if _find_counts(atom)])


def _separate_head_counts(condition: Term) -> Term:
    def expand_cases(atom: Term, counts: list[Term]) -> Term:
        if not counts:
            return atom
        count, *remaining = counts
        is_head_counted = _replace_roles(count.operands[0], self="head")
        incremented_atom = rewrite_term(atom, {count: Term("+", (count, Term("constant", value=1)))}.get)
        return build_disjunction(
            build_conjunction(is_head_counted, expand_cases(incremented_atom, remaining)),
            build_conjunction(negate(is_head_counted), expand_cases(atom, remaining)),
        )

    for atom in find_atoms(condition):
        if len(_find_counts(atom)) > _MAX_EXPANDED_COUNTS:
            raise RuleError(f"one comparison can contain at most {_MAX_EXPANDED_COUNTS} counts.")
    return rewrite_term(condition, {atom: expand_cases(atom, _find_counts(atom)) for atom in find_atoms(condition)}.get)
