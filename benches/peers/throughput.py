"""The two workloads: a snapshot, and a backlog of changes."""

from collections.abc import Callable, Mapping
from functools import partial

import contenders
from contenders import PUBLICATION
from database import Database
from measure import Contender, Sample, compare, ratio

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


def long_backlog(server: Database, rounds: int) -> None:
    """Five times the usual backlog beside the server's decoding alone, and beside a tenth of itself."""
    samples = []
    for transactions in (TRANSACTIONS // 2, TRANSACTIONS * 5):
        changes = transactions * CHANGES_PER_TRANSACTION
        with server.scratch("bench") as db:
            db.script("load.sql", rows=changes)
            db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE orders; CHECKPOINT;")
            readers: dict[str, SlotReader] = {
                "Decoding alone, in SQL": partial(contenders.decode_in_sql, db, events=changes),
                "gauss-cdc, Ogg JSON": partial(contenders.gauss_cdc_backlog, db, events=changes),
            }
            keep_backlog(db, "backlog", len(readers), rounds)
            db.script("backlog.sql", rows=changes, transactions=transactions)
            wal_end(db)
            taken = compare(f"Backlog, {changes:,} changes", on_new_slots("backlog", readers), rounds)
            samples.append(taken["gauss-cdc, Ogg JSON"])
    print(f"\nTen times the changes took gauss-cdc {ratio(samples[1], samples[0])} times as long.")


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
