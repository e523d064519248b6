"""What a filter and a projection cost: the same job with and without them."""

from functools import partial

from contenders import PUBLICATION, gauss_cdc_job
from database import Database
from measure import Sample, compare
from throughput import CHANGES_PER_TRANSACTION, ROWS, TRANSACTIONS, keep_backlog, on_new_slots

# The filter keeps nine rows in ten, so that writing less does not pay for it.
FILTER = "WHERE customer_id % 10 <> 0 AND status <> 'void'"
COLUMNS = "id, customer_id, status, total, paid, placed_at, shipped_at"
QUERIES = {
    "No transform": None,
    "A filter and a projection": f"SELECT {COLUMNS}, note FROM orders {FILTER}",
    "The same, with a column hashed": f"SELECT {COLUMNS}, MD5(note) AS note FROM orders {FILTER}",
}


def run_job(db: Database, query: str | None, options: str, events: int, slot: str) -> Sample:
    transform = f'Sql {{ query = "{query}" }}' if query else ""
    return gauss_cdc_job(db, slot, events, options=options, transform=transform)


def postgres(server: Database, rounds: int) -> None:
    changes = TRANSACTIONS * CHANGES_PER_TRANSACTION
    with server.scratch("bench") as db:
        db.script("load.sql", rows=ROWS)
        db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE orders; CHECKPOINT;")

        def race(title: str, prefix: str, options: str, events: int) -> None:
            readers = {name: partial(run_job, db, query, options, events) for name, query in QUERIES.items()}
            compare(title, on_new_slots(prefix, readers), rounds)

        race(f"Snapshot, {ROWS:,} rows", "snapshot", "", ROWS)
        keep_backlog(db, "backlog", len(QUERIES), rounds)
        db.script("backlog.sql", rows=ROWS, transactions=TRANSACTIONS)
        db.sql("CHECKPOINT;")
        from_slot = f"startup.mode = earliest, publication.name = {PUBLICATION}"
        race(f"Backlog, {changes:,} changes", "backlog", from_slot, changes)
