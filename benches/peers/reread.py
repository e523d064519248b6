"""What reading one table again costs the changes of another."""

import statistics
import subprocess

from contenders import gauss_cdc_command
from database import Database
from latency import delays, running
from throughput import ROWS


def postgres(server: Database, rounds: int) -> None:
    print("\n| From commit to stdout, ms | Median | 99th percentile | Longest |\n|---|--:|--:|--:|")
    with server.scratch("bench") as db:
        db.script("load.sql", rows=ROWS)
        db.sql("CREATE TABLE other AS TABLE orders; ALTER TABLE other ADD PRIMARY KEY (id);")
        db.sql("ALTER TABLE other REPLICA IDENTITY FULL; CREATE SEQUENCE ids; TRUNCATE orders; CHECKPOINT;")
        options = ["startup.mode=latest", "table-discovery.interval.ms=100"]
        for label, limit in [("Alone", None), ("Beside a re-read", 100_000)]:
            samples: list[float] = []
            for number in range(rounds):
                slot = f"live_{limit or 0}_{number}_"
                paced = [*options, f"read_limit.rows_per_second={limit}"] if limit else options
                with running(db, slot, *paced) as (_, stdout, stderr):
                    next(line for line in stderr if b"streaming from" in line)
                    if limit:
                        program, _, *job = gauss_cdc_command(db, slot, *paced)
                        request = [program, "resnapshot", *job, "public.other"]
                        subprocess.run(request, check=True, capture_output=True)
                    samples += delays(db, (line for line in stdout if b".orders" in line[:40]))
            cuts = statistics.quantiles(samples, n=100)
            figures = " | ".join(f"{seconds * 1000:.1f}" for seconds in (cuts[49], cuts[98], max(samples)))
            print(f"| {label} | {figures} |", flush=True)
