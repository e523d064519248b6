"""Each program that is timed, doing one piece of work and having its events counted."""

import os
import shlex

from database import Database
from measure import Sample, counted, expect, run, watched

PUBLICATION = "bench"
PGOUTPUT_OPTIONS = {"proto_version": "1", "publication_names": PUBLICATION}
CHANGES_READ = r"(\d+) changes? read"


def gauss_cdc_command(db: Database, slot: str, *options: str) -> list[str]:
    """Reads every table of the database, to Ogg JSON unless the options say otherwise."""
    defaults = ["table-pattern=.*", "format=ogg_json", "parallelism=2"]
    settings = [part for option in [*defaults, *options] for part in ("-o", option)]
    url = f"{db.url}?sslmode=disable"
    return [
        os.environ["GAUSS_CDC_BIN"],
        "run",
        "--url",
        url,
        "--slot",
        slot,
        "--state",
        str(db.folder / slot),
        *settings,
    ]


def gauss_cdc(db: Database, slot: str, events: int, *options: str) -> Sample:
    command = [*gauss_cdc_command(db, slot, *options), "--until-caught-up"]
    sample = counted(command, CHANGES_READ, events, discard=True)
    db.drop_slots(slot)
    return sample


def gauss_cdc_backlog(db: Database, slot: str, events: int, *options: str) -> Sample:
    return gauss_cdc(db, slot, events, "startup.mode=earliest", f"publication.name={PUBLICATION}", *options)


def gauss_cdc_job(
    db: Database,
    slot: str,
    events: int,
    *,
    options: str = "",
    transform: str = "",
    sink: str = "Console { format = ogg_json }",
) -> Sample:
    """Reads the table `orders`, from a job file."""
    job = db.folder / f"{slot}.conf"
    job.write_text(f"""
        env {{ parallelism = 2 }}
        source {{ Postgres-CDC {{
            url = "{db.jdbc_url}", username = "{db.user}", password = "{db.password}", sslmode = disable
            slot.name = {slot}, table-names = ["{db.name}.public.orders"]
            {options}
        }} }}
        transform {{ {transform} }}
        sink {{ {sink} }}
    """)
    command = [os.environ["GAUSS_CDC_BIN"], "run", str(job), "--state", str(db.folder / slot)]
    sample = counted([*command, "--until-caught-up"], CHANGES_READ, events, discard=True)
    db.drop_slots(slot)
    return sample


def copy_out(db: Database, tables: list[str], events: int) -> Sample:
    if db.is_opengauss:
        # gsql does not tell how many rows it copied.
        pipe = shlex.join(db.client("-c", f"COPY {tables[0]} TO STDOUT"))
        return counted(["sh", "-c", f"{pipe} | wc -l"], r"^(\d+)$", events)
    script = db.folder / "copy.sql"
    script.write_text("".join(f"\\copy {table} TO '/dev/null'\n" for table in tables))
    return counted(db.client("-f", str(script)), r"^COPY (\d+)$", events)


def decode_in_sql(db: Database, slot: str, events: int) -> Sample:
    """Has the server decode the backlog, and send nothing but the number of its inserts, updates and deletes."""
    options = ", ".join(f"'{name}', '{value}'" for name, value in PGOUTPUT_OPTIONS.items())
    query = f"""
        SELECT count(*) FROM pg_logical_slot_peek_binary_changes('{slot}', NULL, NULL, {options})
        WHERE get_byte(data, 0) IN (ascii('I'), ascii('U'), ascii('D'))
    """
    sample = counted(db.client("-c", query), r"^(\d+)$", events)
    db.drop_slots(slot)
    return sample


def _recvlogical(db: Database, slot: str, plugin: str) -> list[str]:
    options = PGOUTPUT_OPTIONS if plugin == "pgoutput" else {}
    flags = [f"--option={name}={value}" for name, value in options.items()]
    return [*db.program("pg_recvlogical"), "--slot", slot, "--start", "--no-loop", *flags]


def pg_recvlogical(db: Database, slot: str, end: str, transactions: int) -> Sample:
    sample, _ = run(
        [*_recvlogical(db, slot, "pgoutput"), "--endpos", end, "--fsync-interval=0", "--file=/dev/null"]
    )
    decoded = int(db.sql(f"SELECT total_txns FROM pg_stat_replication_slots WHERE slot_name = '{slot}';"))
    # The server also counts transactions of its own, such as an automatic ANALYZE.
    expect(min(decoded, transactions), transactions, "pg_recvlogical")
    db.drop_slots(slot)
    return sample


def opengauss_recvlogical(db: Database, slot: str, plugin: str, last_value: bytes) -> Sample:
    """openGauss's client has no end position, so it is stopped when the backlog's last value comes."""
    return watched([*_recvlogical(db, slot, plugin), "--file=-"], last_value)


def debezium(db: Database, slot: str, events: int, snapshot_mode: str) -> Sample:
    settings = {
        "name": slot,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "database.hostname": db.host,
        "database.port": db.port,
        "database.user": db.user,
        "database.password": db.password,
        "database.dbname": db.name,
        "database.sslmode": "disable",
        "topic.prefix": "bench",
        "plugin.name": "pgoutput",
        "slot.name": slot,
        "publication.name": PUBLICATION,
        "snapshot.mode": snapshot_mode,
        "snapshot.max.threads": 2,
        "max.batch.size": 8192,
        "max.queue.size": 32768,
        "poll.interval.ms": 10,
        "tombstones.on.delete": "false",
        "converter.schemas.enable": "false",
    }
    properties = db.folder / f"{slot}.properties"
    properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    classes = f"{os.environ['GAUSS_CDC_CACHE']}/debezium/*:{os.environ['GAUSS_CDC_JAVA_CLASSES']}"
    sample = counted(
        ["java", "-cp", classes, "RunDebezium", str(properties), str(events)], r"^(\d+)$", events
    )
    db.drop_slots(slot)
    return sample
