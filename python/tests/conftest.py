"""A database for each test, on the PostgreSQL that `./dev test-python` starts."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

import gauss_cdc


def psql(url: str, statements: str) -> str:
    command = [f"{os.environ['GAUSS_CDC_TEST_PG_BIN']}/psql", "-XAtq", "-v", "ON_ERROR_STOP=1", url]
    return subprocess.run(
        command, input=statements, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


@dataclass
class Database:
    name: str
    url: str
    state: Path

    def sql(self, statements: str) -> str:
        return psql(self.url, statements)

    def create(self, columns: str = "id int PRIMARY KEY", values: str = "(1)", table: str = "t") -> None:
        self.sql(f"CREATE TABLE {table} ({columns}); ALTER TABLE {table} REPLICA IDENTITY FULL;")
        self.sql(f"INSERT INTO {table} VALUES {values}")

    @property
    def job(self) -> dict[str, Any]:
        return {"url": self.url, "tables": ["public.t"], "slot": self.name, "state": str(self.state)}

    def read(self, **arguments: object) -> gauss_cdc.Reader:
        return gauss_cdc.read(**self.job | arguments)

    def catch_up(self, **arguments: object) -> list[str]:
        return [change for batch in self.read(until_caught_up=True, **arguments) for change in changes(batch)]

    def spawn(self, code: str) -> subprocess.Popen[str]:
        """Runs code that has the job's batches in `reader`."""
        script = f"import os, gauss_cdc\nreader = gauss_cdc.read(**{self.job!r})\n{code}"
        return subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE, text=True)


def changes(batch: gauss_cdc.Batch) -> list[str]:
    return [f"{row['_op']}{row['id'] or ''}" for row in batch.to_dicts()]


def eventually(is_ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while not is_ready():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def db(tmp_path: Path) -> Iterator[Database]:
    server = os.environ.get("POSTGRES_URL") or pytest.skip("needs POSTGRES_URL")
    name = f"test_{uuid.uuid4().hex}"
    psql(server, f"CREATE DATABASE {name}")
    database = Database(name, f"{server.rsplit('/', 1)[0]}/{name}", tmp_path / "state")
    yield database
    eventually(lambda: not psql(server, "SELECT 1 FROM pg_replication_slots WHERE active"))
    psql(server, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
