"""The original table behind an `EncodedDataset`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._data.containers import Container
from .._serialization import register_stored_type


@register_stored_type("source_table")
@dataclass(frozen=True, eq=False)
class SourceTable:
    """What decoding needs in order to write completed codes into the user's table.

    Attributes
    ----------
    table : The table, with each household column's value copied to the members who lacked it.
    missing : The modelled cells that were missing in the input.
    repaired : The modelled cells whose values `on_violation="repair"` removed.
    violations : The rows that violated the rules.
    """

    table: pd.DataFrame
    container: Container
    missing: np.ndarray
    repaired: np.ndarray
    violations: pd.DataFrame
