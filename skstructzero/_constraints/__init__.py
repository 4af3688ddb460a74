"""Constraints: parsing of rules to formulas, compilation to decision diagrams, and feasibility queries."""
