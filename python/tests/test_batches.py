from datetime import date, datetime, time, timezone
from decimal import Decimal

import duckdb
import polars
import pyarrow
import pytest
from conftest import Database

import gauss_cdc

VALUES = [
    ("bool", "true", True),
    ("int2", "-5", -5),
    ("int8", "9007199254740993", 9007199254740993),
    ("float4", "0.5", 0.5),
    ("float8", "'-Infinity'", float("-inf")),
    ("numeric(38,2)", f"-{'9' * 36}.01", Decimal(f"-{'9' * 36}.01")),
    ("numeric", "0.10", "0.10"),
    ("text", "'订单'", "订单"),
    ("text", "NULL", None),
    ("bytea", r"'\x00ff'", b"\x00\xff"),
    ("date", "'0001-01-01'", date(1, 1, 1)),
    ("time", "'23:05:00.25'", time(23, 5, 0, 250_000)),
    ("timestamp", "'1969-12-31 23:59:59.9995'", datetime(1969, 12, 31, 23, 59, 59, 999_500)),
    ("timestamptz", "'2024-03-09 16:05+08'", datetime(2024, 3, 9, 8, 5, tzinfo=timezone.utc)),
    ("int4[]", "'{1,NULL}'", [1, None]),
]


def only_batch(db: Database, values: list[tuple[str, str, object]]) -> gauss_cdc.Batch:
    columns = ", ".join(f"c{index} {ty}" for index, (ty, _, _) in enumerate(values))
    db.create(columns, f"({', '.join(value for _, value, _ in values)})")
    [batch] = db.read(until_caught_up=True)
    assert list(batch.to_dicts()[0].values())[:-3] == [expected for _, _, expected in values]
    return batch


def test_every_library_reads_the_same_values(db: Database) -> None:
    batch = only_batch(db, VALUES)
    rows = batch.to_dicts()
    assert list(rows[0])[-3:] == ["_op", "_pos", "_ts"]
    assert pyarrow.record_batch(batch).to_pylist() == rows
    assert pyarrow.table(batch).schema == pyarrow.schema(batch)
    assert polars.DataFrame(batch).to_dicts() == rows
    assert pyarrow.table(duckdb.sql("FROM batch")).to_pylist() == rows


def test_dates_beyond_pythons_are_strings(db: Database) -> None:
    values: list[tuple[str, str, object]] = [
        ("date", "'infinity'", "infinity"),
        ("date", "'5874897-12-31'", "+5874897-12-31"),
        ("date", "'0001-02-29 BC'", "0000-02-29"),
        ("timestamp", "'-infinity'", "-infinity"),
        ("timestamptz", "'0044-03-15 12:00+00 BC'", "-0043-03-15T12:00:00.000000Z"),
    ]
    assert len(only_batch(db, values)) == 1


def test_arrays_are_shared_and_outlive_their_batch(db: Database) -> None:
    db.create()
    [batch] = db.read(until_caught_up=True)
    first, second = pyarrow.record_batch(batch), pyarrow.record_batch(batch)
    del batch
    assert first["id"].buffers()[1].address == second["id"].buffers()[1].address
    assert first["id"].to_pylist() == [1]


def test_a_batch_names_its_table_and_key(db: Database) -> None:
    db.create("n int, _pos int PRIMARY KEY", "(1, 1), (2, 2)")
    db.create("id int", table="keyless")
    batches = db.read(tables=["public.t", "public.keyless"], until_caught_up=True)
    found = {batch.table: batch.key for batch in batches}
    assert found == {f"{db.name}.public.t": ["_pos_"], f"{db.name}.public.keyless": []}


def test_a_value_that_does_not_fit_comes_as_text_on_request(db: Database) -> None:
    db.create("id numeric(3) PRIMARY KEY", "('NaN')")
    with pytest.raises(gauss_cdc.FatalError, match="text_columns"):
        db.catch_up()
    gauss_cdc.resnapshot(**db.job, table="public.t")
    assert db.catch_up(text_columns=["t.id"])[-1] == "INaN"


def test_an_update_has_the_toast_value_that_the_server_left_out(db: Database) -> None:
    db.sql("CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL")
    db.sql("INSERT INTO t VALUES (1, repeat('x', 9000))")
    options = {"require-replica-identity-full": False}
    db.catch_up(options=options)
    db.sql("UPDATE t SET id = id")
    [batch] = db.read(until_caught_up=True, options=options)
    assert [(row["_op"], row["body"]) for row in batch.to_dicts()] == [("U", "x" * 9000)]
