"""Tables round-trip with any dtypes, index and column names."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from estimators import ESTIMATORS, build, short_fits
from pandas.testing import assert_frame_equal, assert_series_equal

pytestmark = [short_fits, pytest.mark.parametrize("name", ESTIMATORS)]

DATES = [datetime.date(2020, 1, 1), datetime.date(2021, 6, 1)]
VALUE_PAIRS = {
    **{dtype: pd.Series([1, 5], dtype=dtype) for dtype in ["float16", "float32", "Int8", "UInt64", "int16[pyarrow]"]},
    **{dtype: pd.Series([0.1, 2.5], dtype=dtype) for dtype in ["Float32", "double[pyarrow]", "Sparse[float]"]},
    **{dtype: pd.Series(["é", "NA"], dtype=dtype) for dtype in ["object", "str", "string", "string[pyarrow]"]},
    **{f"bool as {dtype}": pd.Series([True, False], dtype=dtype) for dtype in ["object", "boolean", "bool[pyarrow]"]},
    "large integers": pd.Series([2**60, 2**60 + 1], dtype="Int64"),
    "unused level": pd.Series(pd.Categorical(["lo", "hi"], ["lo", "mid", "hi"], ordered=True)),
    "integer categories": pd.Series([7, 3], dtype="category"),
    "intervals": pd.Series(pd.cut([3, 40], [0, 15, 99])),
    "interval dtype": pd.Series(pd.interval_range(0.0, 2.0)),
    "datetime": pd.Series(pd.to_datetime(DATES)),
    "zoned datetime": pd.Series(pd.to_datetime(DATES, utc=True)),
    "timedelta": pd.Series(pd.to_timedelta([1, 2], "D")),
    "period": pd.Series(pd.period_range("2020", periods=2, freq="M")),
    "mixed objects": pd.Series([1, "a"]),
    "tuples": pd.Series([(1, 2), (3, 4)]),
    "bytes": pd.Series([b"a", b"b"]),
    "decimals": pd.Series([Decimal("1.5"), Decimal(2)]),
    "arrow string": pd.Series(["a", "b"], dtype=pd.ArrowDtype(pa.large_string())),
    "arrow date": pd.Series(DATES, dtype=pd.ArrowDtype(pa.date32())),
    "arrow decimal": pd.Series([Decimal("1.5"), Decimal(2)], dtype=pd.ArrowDtype(pa.decimal128(4, 1))),
    "arrow dictionary": pd.Series(["a", "b"], dtype=pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))),
}


def test_every_dtype_is_preserved(name):
    table = pd.DataFrame({key: pair.iloc[[0, 1, 0]].reset_index(drop=True) for key, pair in VALUE_PAIRS.items()})
    table = table.reindex(range(4)).assign(small=np.uint8([1, 2, 1, 2]), flag=[True, False, True, True])
    fitted = build(name).fit(table)
    for completed in (fitted.transform(table), fitted.sample_imputations(2)[1], fitted.sample(4)):
        assert_series_equal(completed.dtypes, table.dtypes)
        assert completed.notna().all(axis=None)
        for key in VALUE_PAIRS.keys() - {"unused level"}:
            assert set(completed[key].tolist()) <= set(VALUE_PAIRS[key].tolist()), key
    assert_frame_equal(fitted.transform(table)[:3], table[:3])


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([7, 3, 5]),
        pd.Index(["âge", "性别", "a b"], name="n"),
        pd.Index([0, "x", 2.5]),
        pd.Index([True, False, "x"]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["p", "q"]),
        pd.date_range("2020-01-01", periods=3),
        pd.CategoricalIndex(["c", "b", "a"]),
    ],
    ids=lambda labels: labels.inferred_type,
)
def test_index_and_column_names_are_preserved(name, labels):
    table = pd.DataFrame([["a", "u", 1], ["b", "v", 2], ["a", None, 3]], index=labels[[1, 1, 0]], columns=labels)
    rules = [{labels[0]: "a", labels[1]: "v"}]
    fitted = build(name, structural_zeros=rules, passthrough=[labels[2]]).fit(table)
    expected = table.copy()
    expected.iloc[2, 1] = "u"
    assert_frame_equal(fitted.transform(table), expected)
    assert_frame_equal(fitted.sample_imputations(2)[0], expected)
    assert fitted.sample(2).columns.equals(labels)
    assert fitted.impute_proba(table)[labels[1]].index.equals(table.index[2:])


@pytest.mark.parametrize(
    ("array", "missing"),
    [
        (np.array([[1, 5], [2, 6], [1, np.nan]], np.float32), None),
        (np.array([[1, 5], [2, 6], [1, -1]], np.int8), -1),
        (np.array([["a", "long"], ["b", "v"], ["a", ""]]), None),
        (np.array([["a", "u"], ["b", "v"], ["a", "?"]]), "?"),
        (np.array([["a", 5], ["b", 6], ["a", None]], object), None),
        (np.array([["a", 5], ["b", 6], ["a", pd.NA]], object), None),
        (np.ma.masked_equal([[1.0, 5], [2, 6], [1, 0]], 0), None),
    ],
)
def test_array_input_returns_array(name, array, missing):
    rule = f"x0 == {array.tolist()[0][0]!r} and x1 == {array.tolist()[1][1]!r}"
    fitted = build(name, structural_zeros=[rule], missing_values=missing).fit(array)
    for completed in (fitted.transform(array), fitted.sample_imputations(2)[0]):
        assert completed.dtype == array.dtype
        np.testing.assert_array_equal(completed, array[[0, 1, 0]])
    assert fitted.sample(3).dtype.kind == array.dtype.kind


def test_nan_in_list_of_strings_is_missing(name):
    assert build(name).fit_transform([["a"], [np.nan]]).tolist() == [["a"], ["a"]]


def test_polars_input_returns_polars(name):
    modelled = {
        "text": pl.Series(["a", "b", None]),
        "small": pl.Series([1, 2, None], dtype=pl.UInt8),
        "large": pl.Series([2**60, 2**60 + 1, None]),
        "real": pl.Series([0.1, None, np.nan], dtype=pl.Float32),
        "flag": pl.Series([True, False, None]),
        "category": pl.Series(["x", "y", None], dtype=pl.Categorical),
        "enum": pl.Series(["lo", "hi", None], dtype=pl.Enum(["lo", "mid", "hi"])),
        "day": pl.Series([*DATES, None]),
    }
    passthrough_columns = {
        "list": [[1], None, [2, 3]],
        "time": [datetime.datetime(2020, 1, 1), None, None],
        "nan": [np.nan, None, 1],
    }
    table = pl.DataFrame(
        modelled | {key: pl.Series(values, strict=False) for key, values in passthrough_columns.items()}
    )
    fitted = build(name, structural_zeros=["enum > 'mid' and text == 'a'"], passthrough=list(passthrough_columns)).fit(
        table
    )
    for completed in (fitted.transform(table), fitted.sample_imputations(2)[0]):
        assert completed.schema == table.schema
        assert completed.select(list(passthrough_columns)).equals(table.select(list(passthrough_columns)))
        assert completed[:1].equals(table[:1])
        assert not any(completed.select(list(modelled)).fill_nan(None).null_count().row(0))
    assert fitted.sample(3).schema == table.schema


def test_documented_read_csv_call_keeps_na_and_none_as_labels(name):
    file = io.StringIO("country,religion\nNA,None\nNA,\n,None\n")
    table = pd.read_csv(file, keep_default_na=False, na_values=[""])
    assert build(name).fit_transform(table).to_numpy().tolist() == [["NA", "None"]] * 3


def test_empty_table_and_duplicate_or_reordered_columns_raise(name):
    table = pd.DataFrame([[1, 2]], columns=[10, 20])
    with pytest.raises(ValueError, match="empty"):
        build(name).fit(table[:0])
    with pytest.raises(ValueError, match="repeat: 10"):
        build(name).fit(table[[10, 10]])
    with pytest.raises(ValueError, match="those of fit"):
        build(name).fit(table).transform(table[[20, 10]])
