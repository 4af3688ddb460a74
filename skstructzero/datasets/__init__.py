"""Simulated surveys with rules, missing values and ground truth, for examples and experiments."""

from ._households import make_households
from ._survey import make_survey

__all__ = ["make_households", "make_survey"]
