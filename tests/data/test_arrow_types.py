"""Arrow and polars types that pandas has no direct equivalent for."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from estimators import ESTIMATORS, build_mixture, short_fits

pytestmark = [short_fits, pytest.mark.parametrize("name", ESTIMATORS)]

LABELS = ["b", "a", None, "b"] * 3
COMPLETED = ["b", "a", "b", "b"] * 3
ARROW_TYPES = [
    pa.string(),
    pa.string_view(),
    pa.dictionary(pa.int8(), pa.string()),
    pa.dictionary(pa.uint32(), pa.large_string(), ordered=True),
]


def generate_outputs(estimator, table):
    fitted = estimator.fit(table)
    return [fitted.transform(table), fitted.sample_imputations(1)[0], fitted.sample(3)]


@pytest.mark.parametrize("arrow_type", ARROW_TYPES, ids=str)
def test_arrow_table_and_arrow_columns_keep_their_schema(name, arrow_type):
    labels = pa.array(LABELS, arrow_type)
    table = pa.table({"q": labels, "note": labels, "n": pa.array([1, None, 1] * 4, pa.int16())}, metadata={"a": "b"})
    outputs = generate_outputs(build_mixture(name, passthrough="note"), table)
    assert all(output.schema.equals(table.schema, check_metadata=True) for output in outputs)
    assert outputs[0].to_pydict() == {"q": COMPLETED, "note": LABELS, "n": [1] * 12}
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    outputs = generate_outputs(build_mixture(name, passthrough="note"), frame)
    assert all(output.dtypes.equals(frame.dtypes) for output in outputs)
    assert outputs[0]["q"].tolist() == COMPLETED


def test_polars_schema_is_kept(name):
    notes = [object() for _ in LABELS]
    table = pl.DataFrame(
        [
            pl.Series("q", LABELS, pl.Categorical(pl.Categories("answers", "survey", pl.UInt8))),
            pl.Series("small", [1, None, 1] * 4, pl.Int128),
            pl.Series("large", [2**100, None, 2**100] * 4, pl.Int128),
            pl.Series("note", notes, pl.Object),
        ]
    )
    outputs = generate_outputs(build_mixture(name, passthrough="note"), table)
    assert all(output.schema == table.schema for output in outputs)
    expected = {"q": COMPLETED, "small": [1] * 12, "large": [2**100] * 12, "note": notes}
    assert outputs[0].to_dict(as_series=False) == expected


def test_polars_input_keeps_its_dtypes_in_pandas_output(name):
    table = pl.DataFrame([pl.Series("q", LABELS, pl.Categorical), pl.Series("n", [1, None, 1] * 4, pl.Int16)])
    output = build_mixture(name).set_output(transform="pandas").fit_transform(table)
    assert output.dtypes.astype(str).tolist() == ["category", "int16[pyarrow]"]
    assert output["q"].tolist() == COMPLETED


def test_unsupported_tables_name_the_cause(name):
    with pytest.raises(TypeError, match=r"LazyFrame.*collect\(\)"):
        build_mixture(name).fit(pl.LazyFrame({"q": LABELS}))
    with pytest.raises(ValueError, match="column at position 1 is missing"):
        build_mixture(name).fit(pd.DataFrame([[1, 2]], columns=["q", np.nan]))
