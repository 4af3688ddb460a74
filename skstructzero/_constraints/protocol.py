"""The interface that flat and household constraints share."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .._data.column import Column
from .formula import Rule


class Constraints(Protocol):
    """Compiled rules on `columns`. A record is a row, or with a `Roster` a household."""

    rules: Sequence[Rule]
    columns: Sequence[Column]

    def find_infeasible_rows(self, codes: np.ndarray, roster: Any) -> np.ndarray:
        """Return, for each row of `codes`, whether its record has no feasible completion."""

    def find_feasible_levels(self, codes: np.ndarray, roster: Any, rows: np.ndarray, column: int) -> np.ndarray | None:
        """Return the levels that each cell of `column` at `rows` may take, given the rest of its completed record.

        None if no rule reads the column. A flat record may have missing cells; only the rules on `column` then apply.
        """
