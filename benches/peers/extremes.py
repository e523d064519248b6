"""Shapes of data at which a connector might fall off a cliff."""

from dataclasses import dataclass

import contenders
from contenders import PUBLICATION
from database import Database
from measure import compare
from throughput import SlotReader, keep_backlog, on_new_slots, wal_end


@dataclass(frozen=True)
class Shape:
    title: str
    tables: int
    columns: list[str]
    value: str
    """Of each column, from the row's number `n`."""
    transactions: int
    rows_per_transaction: int


SHAPES = [
    Shape("2,000 tables", 2000, ["text"] * 4, "md5(n::text)", 2000, 500),
    Shape("500 columns", 1, ["int"] * 499, "n", 500, 100),
    Shape("100 MB values", 1, ["text"], "repeat(md5(n::text), 3276800)", 5, 1),
    Shape("Single-row transactions", 1, ["text"] * 4, "md5(n::text)", 300_000, 1),
]


def each_shape(server: Database, rounds: int, shapes: list[Shape]) -> None:
    for shape in shapes:
        with server.scratch("bench") as db:
            one_shape(db, shape, rounds)


def one_shape(db: Database, shape: Shape, rounds: int) -> None:
    tables = [f"t{number}" for number in range(shape.tables)]
    columns = ", ".join(f"c{index} {kind}" for index, kind in enumerate(shape.columns))
    create = "CREATE TABLE {0} (id int PRIMARY KEY, {1}); ALTER TABLE {0} REPLICA IDENTITY FULL;\n"
    db.sql("".join(create.format(table, columns) for table in tables))
    db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE {', '.join(tables)};")
    keep_backlog(db, "backlog", 2, rounds)
    size, rows = shape.rows_per_transaction, shape.transactions * shape.rows_per_transaction
    values = ", ".join([shape.value] * len(shape.columns))
    db.sql(f"""
        DO $$ BEGIN FOR block IN 0 .. {shape.transactions - 1} LOOP
            EXECUTE format('INSERT INTO t%s SELECT n, {values} FROM generate_series(%s, %s) AS n',
                           block % {shape.tables}, block * {size} + 1, (block + 1) * {size});
            COMMIT;
        END LOOP; END $$;
    """)
    end = wal_end(db)

    readers: dict[str, SlotReader] = {
        "`pg_recvlogical`": lambda slot: contenders.pg_recvlogical(db, slot, end, shape.transactions),
        "gauss-cdc, Ogg JSON": lambda slot: contenders.gauss_cdc_backlog(db, slot, rows),
    }
    compare(f"{shape.title}: backlog of {rows:,} rows", on_new_slots("backlog", readers), rounds)
    db.sql("VACUUM ANALYZE;")
    readers = {
        "`COPY` through psql": lambda _: contenders.copy_out(db, tables, rows),
        "gauss-cdc, Ogg JSON": lambda slot: contenders.gauss_cdc(db, slot, rows),
    }
    compare(f"{shape.title}: snapshot of {rows:,} rows", on_new_slots("snapshot", readers), rounds)
