"""Keeps a copy in a second PostgreSQL server: the Jdbc sink beside a subscription."""

import os
from contextlib import ExitStack

from contenders import CHANGES_READ, PUBLICATION
from database import Database
from measure import Contender, Sample, compare, counted, expect, run
from throughput import CHANGES_PER_TRANSACTION, ROWS, TRANSACTIONS, wal_end

CHANGES = TRANSACTIONS * CHANGES_PER_TRANSACTION
# A subscription has more to do once its table is copied, and may sleep first. That is not counted.
IS_LOADED = "EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate IN ('f', 's', 'r'))"
IS_READY = "EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate = 'r')"
HAS_LAST_CHANGE = f"NOT EXISTS (SELECT FROM orders WHERE id = {CHANGES})"


def into_postgres(server: Database, rounds: int) -> None:
    second = Database.at(os.environ["TARGET_URL"], str(server.bin))
    with server.scratch("bench") as db, ExitStack() as stack:
        db.script("load.sql", rows=ROWS)
        db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE orders; CHECKPOINT;")
        theirs = [stack.enter_context(second.scratch(f"theirs_{number}")) for number in range(rounds)]
        ours = [stack.enter_context(second.scratch(f"ours_{number}")) for number in range(rounds)]
        for target in theirs:
            target.script("load.sql", rows=0)
            target.sql("ALTER TABLE orders REPLICA IDENTITY DEFAULT;")
            stack.callback(target.sql, "DROP SUBSCRIPTION IF EXISTS bench;")

        loads: dict[str, Contender] = {
            "`CREATE SUBSCRIPTION`": lambda number: subscribe(db, theirs[number]),
            "gauss-cdc, Jdbc sink": lambda number: gauss_cdc(db, ours[number], ROWS),
        }
        compare(f"First load, {ROWS:,} rows", loads, rounds)

        db.script("backlog.sql", rows=ROWS, transactions=TRANSACTIONS)
        wal_end(db)
        backlogs: dict[str, Contender] = {
            "The subscription": lambda number: catch_up(db, theirs[number]),
            "gauss-cdc, Jdbc sink": lambda number: gauss_cdc(db, ours[number], CHANGES),
        }
        compare(f"Backlog, {CHANGES:,} changes", backlogs, rounds)


def until(condition: str) -> str:
    return f"DO $$ BEGIN WHILE NOT {condition} LOOP PERFORM pg_sleep(0.01); END LOOP; END $$;"


def subscribe(db: Database, target: Database) -> Sample:
    create = f"CREATE SUBSCRIPTION bench CONNECTION '{db.url}?sslmode=disable' PUBLICATION {PUBLICATION}"
    sample, _ = run(target.client("-c", f"{create} WITH (slot_name = {target.name})", "-c", until(IS_LOADED)))
    target.sql(until(IS_READY))
    return stop(db, target, sample)


def catch_up(db: Database, target: Database) -> Sample:
    sample, _ = run(target.client("-c", "ALTER SUBSCRIPTION bench ENABLE", "-c", until(HAS_LAST_CHANGE)))
    return stop(db, target, sample)


def stop(db: Database, target: Database, sample: Sample) -> Sample:
    target.sql("ALTER SUBSCRIPTION bench DISABLE;")
    check_copy(db, target, "the subscription")
    return sample


def gauss_cdc(db: Database, target: Database, events: int) -> Sample:
    def address(of: Database) -> str:
        return f'url = "{of.jdbc_url}", username = "{of.user}", password = "{of.password}"'

    job = db.folder / f"{target.name}.conf"
    job.write_text(f"""
        env {{ parallelism = 2 }}
        source {{ Postgres-CDC {{
            {address(db)}, slot.name = {target.name}, table-names = ["{db.name}.public.orders"]
        }} }}
        sink {{ Jdbc {{ {address(target)}, database = {target.name}, table = "public.orders" }} }}
    """)
    command = [os.environ["GAUSS_CDC_BIN"], "run", str(job), "--state", str(db.folder / target.name)]
    sample = counted([*command, "--until-caught-up"], CHANGES_READ, events)
    check_copy(db, target, "the Jdbc sink")
    return sample


def check_copy(db: Database, target: Database, who: str) -> None:
    """Also leaves the next contender no pages to write."""
    total = "SELECT sum(id + total * 100)::bigint FROM orders;"
    expect(int(target.sql(total)), int(db.sql(total)), who)
    target.sql("CHECKPOINT;")
