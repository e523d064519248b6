"""The two workloads: a snapshot, and a backlog of changes."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

import contenders
from contenders import PUBLICATION
from database import Database
from measure import Contender, Sample, compare

ROWS = 2_000_000
TRANSACTIONS = 10_000
CHANGES_PER_TRANSACTION = 100

DEBEZIUM_JSON = "format=compatible_debezium_json"
NO_SCHEMAS = ("debezium.key.converter.schemas.enable=false", "debezium.value.converter.schemas.enable=false")

SlotReader = Callable[[str], Sample]


def on_new_slots(prefix: str, readers: Mapping[str, SlotReader]) -> dict[str, Contender]:
    """Gives each reader a slot name of its own in each round."""

    def contender(index: int, reader: SlotReader) -> Contender:
        return lambda number: reader(f"{prefix}_{index}_{number}_")

    return {name: contender(index, reader) for index, (name, reader) in enumerate(readers.items())}


def keep_backlog(db: Database, prefix: str, readers: int, rounds: int, plugin: str = "pgoutput") -> None:
    """Creates the slots that `on_new_slots` will name."""
    for index in range(readers):
        for number in range(rounds):
            db.create_slot(f"{prefix}_{index}_{number}_", plugin)


def wal_end(db: Database) -> str:
    return db.sql("CHECKPOINT; SELECT pg_current_wal_flush_lsn();")


def postgres(server: Database, rounds: int, *, scale: int = 1, every_peer: bool = True) -> None:
    rows, transactions = ROWS * scale, TRANSACTIONS * scale
    changes = transactions * CHANGES_PER_TRANSACTION
    with server.scratch("bench") as db:
        db.script("load.sql", rows=rows)
        db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE orders; CHECKPOINT;")

        def field(
            peer: str, by_peer: SlotReader, ours: Callable[..., Sample], events: int, mode: str
        ) -> dict[str, SlotReader]:
            readers = {peer: by_peer, "gauss-cdc, Ogg JSON": lambda slot: ours(db, slot, events)}
            if every_peer:
                readers["gauss-cdc, Debezium JSON"] = lambda slot: ours(
                    db, slot, events, DEBEZIUM_JSON, *NO_SCHEMAS
                )
                readers["gauss-cdc, Debezium JSON with schemas"] = lambda slot: ours(
                    db, slot, events, DEBEZIUM_JSON
                )
                readers["Debezium"] = lambda slot: contenders.debezium(db, slot, events, mode)
            return readers

        readers = field(
            "`COPY` through psql",
            lambda _: contenders.copy_out(db, ["orders"], rows),
            contenders.gauss_cdc,
            rows,
            "initial",
        )
        compare(f"Snapshot, {rows:,} rows", on_new_slots("snapshot", readers), rounds)

        def by_client(slot: str) -> Sample:
            return contenders.pg_recvlogical(db, slot, end, transactions)

        readers = field("`pg_recvlogical`", by_client, contenders.gauss_cdc_backlog, changes, "no_data")
        keep_backlog(db, "backlog", len(readers), rounds)
        db.script("backlog.sql", rows=rows, transactions=transactions)
        end = wal_end(db)
        compare(f"Backlog, {changes:,} changes", on_new_slots("backlog", readers), rounds)


def into_postgres(server: Database, rounds: int) -> None:
    changes = TRANSACTIONS * CHANGES_PER_TRANSACTION
    with server.scratch("bench") as db, ExitStack() as stack:
        targets = [stack.enter_context(server.scratch(f"target_{number}")) for number in range(rounds)]
        db.script("load.sql", rows=ROWS)
        db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE orders; CHECKPOINT;")
        snapshots: dict[str, Contender] = {
            "`COPY` piped into `COPY`": lambda number: contenders.copy_into(db, targets[number], ROWS),
            "gauss-cdc, Jdbc sink": lambda number: contenders.gauss_cdc_into(db, targets[number], ROWS),
        }
        compare(f"Snapshot into PostgreSQL, {ROWS:,} rows", snapshots, rounds)

        # The targets share the source's WAL. Their loading is not part of the backlog.
        for target in targets:
            contenders.gauss_cdc_into(db, target, 0)
        keep_backlog(db, "backlog", 1, rounds)
        db.script("backlog.sql", rows=ROWS, transactions=TRANSACTIONS)
        by_client = partial(contenders.pg_recvlogical, db, end=wal_end(db), transactions=TRANSACTIONS)
        backlogs = on_new_slots("backlog", {"`pg_recvlogical`": by_client})
        backlogs["gauss-cdc, Jdbc sink"] = lambda number: contenders.gauss_cdc_into(
            db, targets[number], changes
        )
        compare(f"Backlog into PostgreSQL, {changes:,} changes", backlogs, rounds)


def opengauss(server: Database, rounds: int) -> None:
    changes = TRANSACTIONS * CHANGES_PER_TRANSACTION + 1
    plugins = ["pgoutput", "mppdb_decoding"]
    with server.scratch("bench") as db:
        db.script("load.sql", rows=ROWS)
        db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE orders; CHECKPOINT;")
        readers: dict[str, SlotReader] = {
            "`COPY` through gsql": lambda _: contenders.copy_out(db, ["orders"], ROWS),
            "gauss-cdc, Ogg JSON": lambda slot: contenders.gauss_cdc(db, slot, ROWS),
        }
        compare(f"openGauss snapshot, {ROWS:,} rows", on_new_slots("snapshot", readers), rounds)

        for plugin in plugins:
            keep_backlog(db, plugin, 2, rounds, plugin)
        db.script("backlog.sql", rows=ROWS, transactions=TRANSACTIONS)
        db.sql("INSERT INTO orders (id, customer_id, note) VALUES (0, 0, 'the last change'); CHECKPOINT;")

        def ours(plugin: str, slot: str) -> Sample:
            return contenders.gauss_cdc_backlog(db, slot, changes, f"decoding.plugin.name={plugin}")

        for plugin in plugins:
            readers = {
                "`pg_recvlogical`": partial(
                    contenders.opengauss_recvlogical, db, plugin=plugin, last_value=b"the last change"
                ),
                "gauss-cdc, Ogg JSON": partial(ours, plugin),
            }
            compare(f"openGauss backlog, {plugin}", on_new_slots(plugin, readers), rounds)
