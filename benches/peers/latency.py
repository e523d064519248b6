"""How soon a row comes out, and what an idle job costs."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO

from contenders import gauss_cdc_command
from database import Database
from throughput import ROWS

RATE = 2000
LOAD_SECONDS = 15
IDLE_SECONDS = 30


@contextmanager
def running(db: Database, slot: str, *options: str) -> Iterator[tuple[int, IO[bytes], IO[bytes]]]:
    """A job's process id, stdout and stderr."""
    command = gauss_cdc_command(db, slot, *options)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout and job.stderr
        yield job.pid, job.stdout, job.stderr
        job.terminate()
        job.communicate()
    db.drop_slots(slot)


def first_row(db: Database, slot: str) -> float:
    started = time.monotonic()
    with running(db, slot) as (_, stdout, _):
        json.loads(stdout.readline())
        return time.monotonic() - started


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def delays(db: Database, lines: Iterator[bytes]) -> list[float]:
    """For each of many single-row transactions, the time from its commit to our reading its line."""
    script = db.folder / "insert.sql"
    script.write_text("INSERT INTO orders (id, customer_id, note) VALUES (nextval('ids'), 1, md5('x'));")
    count = RATE * LOAD_SECONDS
    program, _, target = db.program("pgbench")
    load = [
        program,
        "--no-vacuum",
        "--client=2",
        f"--rate={RATE}",
        f"--transactions={count // 2}",
        f"--file={script}",
        target,
    ]
    with subprocess.Popen(load, stdout=subprocess.DEVNULL):
        arrivals = [(time.time(), line) for line in islice(lines, count)]
    commits = (datetime.fromisoformat(json.loads(line)["op_ts"]).replace(tzinfo=UTC) for _, line in arrivals)
    return [
        arrived - committed.timestamp() for (arrived, _), committed in zip(arrivals, commits, strict=True)
    ]


def postgres(server: Database, rounds: int) -> None:
    with server.scratch("bench") as db:
        db.script("load.sql", rows=ROWS)
        db.sql(f"CREATE SEQUENCE ids START {ROWS + 1}; CHECKPOINT;")
        start_up = statistics.median(first_row(db, f"first_{number}_") for number in range(rounds))
        with running(db, "live", "startup.mode=latest") as (pid, stdout, stderr):
            next(line for line in stderr if b"streaming from" in line)
            percentiles = statistics.quantiles(delays(db, stdout), n=100)
            before = cpu_seconds(pid)
            time.sleep(IDLE_SECONDS)
            idle = (cpu_seconds(pid) - before) / IDLE_SECONDS
    print("\n| Responsiveness | |\n|---|--:|")
    print(f"| From start to the first row | {start_up * 1000:.0f} ms |")
    print(
        f"| From commit to stdout at {RATE:,} transactions a second, median | {percentiles[49] * 1000:.2f} ms |"
    )
    print(f"| The same, 99th percentile | {percentiles[98] * 1000:.2f} ms |")
    print(f"| CPU of an idle job | {idle:.2%} of a core |", flush=True)
