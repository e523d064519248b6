"""A snapshot as typed columns: into Arrow beside other readers, and into Parquet files beside JSON."""

import os
import shutil
from functools import partial
from pathlib import Path

from contenders import gauss_cdc_job
from database import Database
from measure import Sample, compare, counted
from throughput import ROWS, SlotReader, on_new_slots

READERS = {
    "ADBC, one connection": ("ADBC", 1),
    "ConnectorX, one connection": ("ConnectorX", 1),
    "ConnectorX, two": ("ConnectorX", 2),
    "gauss-cdc, one connection": ("gauss-cdc", 1),
    "gauss-cdc, two": ("gauss-cdc", 2),
}
FORMATS = {
    "`json`": "json",
    "`ogg_json`": "ogg_json",
    "`parquet`, `snappy`": "parquet",
    "`parquet`, `zstd`": "parquet, compress_codec = zstd",
}


def into_arrow(server: Database, rounds: int) -> None:
    with server.scratch("bench") as db:
        db.script("load.sql", rows=ROWS)
        db.sql("CHECKPOINT;")

        def read(reader: str, connections: int, slot: str) -> Sample:
            program = [os.environ["GAUSS_CDC_BENCH_PYTHON"], str(Path(__file__).with_name("arrow_reader.py"))]
            arguments = [reader, f"{db.url}?sslmode=disable", str(connections), slot, str(db.folder / slot)]
            sample = counted([*program, *arguments], r"^(\d+)$", ROWS)
            db.drop_slots(slot)
            return sample

        readers: dict[str, SlotReader] = {name: partial(read, *how) for name, how in READERS.items()}
        compare(f"Snapshot into Arrow, {ROWS:,} rows", on_new_slots("arrow", readers), rounds)


def into_files(server: Database, rounds: int) -> None:
    with server.scratch("bench") as db:
        db.script("load.sql", rows=ROWS)
        db.sql("CHECKPOINT;")
        sizes = {}

        def write(name: str, slot: str) -> Sample:
            folder = db.folder / "files"
            sink = f'LocalFile {{ path = "{folder}", file_format_type = {FORMATS[name]} }}'
            sample = gauss_cdc_job(db, slot, ROWS, sink=sink)
            sizes[name] = sum(file.stat().st_size for file in folder.glob("0*"))
            shutil.rmtree(folder)
            return sample

        writers: dict[str, SlotReader] = {name: partial(write, name) for name in FORMATS}
        compare(f"Snapshot into files, {ROWS:,} rows", on_new_slots("files", writers), rounds)
        print("\nOn disk:", "; ".join(f"{name} {size / 2**20:.0f} MB" for name, size in sizes.items()))
