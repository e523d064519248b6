"""SeaTunnel's own Postgres-CDC source, on one Zeta node, into a sink that prints nothing."""

import json
import os
from pathlib import Path

from contenders import PUBLICATION, gauss_cdc
from database import Database
from measure import Sample, compare, watched
from throughput import ROWS, SlotReader, on_new_slots

# Alone on loopback, and looking for nobody.
MEMBER = {
    "network": {
        "port": {"port": 25801},
        "interfaces": {"enabled": True, "interfaces": ["127.0.0.1"]},
        "join": {"auto-detection": {"enabled": False}, "multicast": {"enabled": False}},
    },
    "properties": {"hazelcast.phone.home.enabled": False, "hazelcast.socket.bind.any": False},
}
CLIENT = {"network": {"cluster-members": ["127.0.0.1:25801"], "auto-detection": {"enabled": False}}}


def postgres(server: Database, rounds: int) -> None:
    rows = ROWS // 10
    with server.scratch("bench") as db:
        db.script("load.sql", rows=rows)
        db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE orders; CHECKPOINT;")
        readers: dict[str, SlotReader] = {
            "SeaTunnel": lambda slot: snapshot(db, slot, rows),
            "gauss-cdc, Ogg JSON": lambda slot: gauss_cdc(db, slot, rows),
        }
        compare(f"Snapshot, {rows:,} rows", on_new_slots("snapshot", readers), rounds)


def snapshot(db: Database, slot: str, rows: int) -> Sample:
    """It tells its count of rows once a second. This release cannot start from a slot's backlog."""
    storage = {"type": "localfile", "plugin-config": {"namespace": f"{db.folder}/{slot}/"}}
    engine = {"print-job-metrics-info-interval": 1, "checkpoint": {"timeout": 600_000, "storage": storage}}
    source = {
        "plugin_name": "Postgres-CDC",
        "base-url": db.jdbc_url,
        "username": db.user,
        "password": db.password,
        "database-names": [db.name],
        "schema-names": ["public"],
        "table-names": [f"{db.name}.public.orders"],
        "slot.name": slot,
        "debezium": {"publication.name": PUBLICATION, "max.batch.size": 8192, "max.queue.size": 32768},
    }
    job = {
        "env": {"job.mode": "STREAMING", "parallelism": 2, "checkpoint.interval": 10_000},
        "source": [source],
        "sink": [{"plugin_name": "Console", "log.print.data": False}],
    }

    def saved(name: str, content: object) -> Path:
        (db.folder / name).write_text(json.dumps(content))
        return db.folder / name

    command = [
        "java",
        f"-Dseatunnel.config={saved('seatunnel.yaml', {'seatunnel': {'engine': engine}})}",
        f"-Dhazelcast.config={saved('hazelcast.yaml', {'hazelcast': MEMBER})}",
        f"-Dhazelcast.client.config={saved('client.yaml', {'hazelcast-client': CLIENT})}",
        *("-cp", f"{os.environ['GAUSS_CDC_CACHE']}/seatunnel/*"),
        "org.apache.seatunnel.core.starter.seatunnel.SeaTunnelClient",
        *("--master", "local", "--config", str(saved("job.json", job))),
    ]
    # Or its two readers race to create it.
    db.create_slot(slot)
    sample = watched(command, f"Read Count So Far         : {rows:19}\n".encode())
    db.drop_slots(slot)
    return sample
