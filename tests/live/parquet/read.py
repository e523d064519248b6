"""Reads a sink's Parquet files with DuckDB and pyarrow, for the cases beside it."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow.parquet

MANUAL = Path(__file__).parents[3] / "docs/arrow.md"
Row = tuple[object, ...]


def quoted(names: list[str]) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def by_manual(folder: Path, columns: list[str], key: list[str]) -> list[Row]:
    """Runs the manual's own query."""
    query: str = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)[0 if key else 1]
    query = query.replace("changes/orders", str(folder)).replace("BY id", f"BY {quoted(key)}")
    return duckdb.sql(query.replace("id, status, total", quoted(columns))).fetchall()


def by_strict_replay(files: list[Path], columns: list[str], key: list[str]) -> list[Row]:
    """Applies the rows in the order of the files, and allows none that does not fit what came before."""
    held: dict[Row, list[Row]] = {}
    position = ""
    for change in (row for file in files for row in pyarrow.parquet.read_table(file).to_pylist()):
        assert change["_pos"] > position, change
        position, operation = change["_pos"], change["_op"]
        copies = held.setdefault(tuple(change.get(name) for name in key or columns), [])
        if operation == "T":
            held.clear()
        if operation in "UD":
            assert copies, change
            copies.pop()
        if operation in "IU":
            assert not (key and copies), change
            copies.append(tuple(change.get(name) for name in columns))
    return [row for copies in held.values() for row in copies]


def rebuild(folder: Path) -> None:
    """Prints the table that the files add up to, as inserts in the format `rows`."""
    files = sorted(folder.glob("*.parquet"))
    schema = pyarrow.parquet.read_schema(files[-1])
    columns, key = schema.names[:-3], json.loads(schema.metadata[b"gauss_cdc.key"])
    rows = by_manual(folder, columns, key)
    assert Counter(rows) == Counter(by_strict_replay(files, columns, key))
    table = schema.metadata[b"gauss_cdc.table"].decode()
    names = [re.sub(r"^(_op|_pos|_ts)_", r"\1", name) for name in columns]
    for row in rows:
        print(json.dumps({"kind": "+I", "table": table, "row": dict(zip(names, row, strict=True))}))


def describe(folder: Path) -> None:
    """Prints each column's type in pyarrow, and its distinct values in DuckDB."""
    files = [str(file) for file in sorted(folder.glob("*.parquet"))]
    for file in files:
        table = pyarrow.parquet.read_table(file)
        table.validate(full=True)
    duckdb.sql("SET TimeZone = 'UTC'")
    for field in table.schema:
        rows = duckdb.read_parquet(files, union_by_name=True)
        values = rows.select(f"{quoted([field.name])}::text").distinct().fetchall()
        print(field.name, field.type, *sorted(value for (value,) in values if value is not None), sep=" | ")


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        {"rebuild": rebuild, "describe": describe}[sys.argv[1]](Path(argument))
