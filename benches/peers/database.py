"""A scratch database on the server under test, reached with the server's own client."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


@dataclass(frozen=True)
class Database:
    host: str
    port: int
    user: str
    password: str
    name: str
    bin: Path
    is_opengauss: bool
    folder: Path = Path()
    """For the state and the job files of the jobs that read this database."""

    @staticmethod
    def at(url: str, programs: str) -> "Database":
        parts = urlsplit(url)
        password = unquote(parts.password or os.environ.get("PGPASSWORD", ""))
        login = (unquote(parts.username or ""), password, parts.path[1:])
        return Database(
            parts.hostname or "", parts.port or 5432, *login, Path(programs), parts.scheme == "opengauss"
        )

    @property
    def url(self) -> str:
        return f"postgres://{quote(self.user)}:{quote(self.password)}@{self.host}:{self.port}/{self.name}"

    @property
    def jdbc_url(self) -> str:
        return f"jdbc:postgresql://{self.host}:{self.port}/{self.name}"

    def program(self, name: str) -> list[str]:
        """One of the server's clients, with the options that connect it here."""
        target = (
            f"host={self.host} port={self.port} user={self.user} password={self.password} dbname={self.name}"
        )
        return [str(self.bin / name), "-d", f"{target} sslmode=disable"]

    def client(self, *arguments: str) -> list[str]:
        return [
            *self.program("gsql" if self.is_opengauss else "psql"),
            "-XAt",
            "-v",
            "ON_ERROR_STOP=1",
            *arguments,
        ]

    def sql(self, statements: str) -> str:
        done = subprocess.run(
            self.client("-q"), input=statements, capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            raise SystemExit(f"SQL failed: {done.stderr}")
        return done.stdout.strip()

    def script(self, name: str, **numbers: int) -> None:
        text = (Path(__file__).parent / "sql" / name).read_text()
        self.sql(re.sub(r"(?<!:):(rows|transactions)\b", lambda found: str(numbers[found[1]]), text))

    def create_slot(self, name: str, plugin: str = "pgoutput") -> None:
        self.sql(f"SELECT 1 FROM pg_create_logical_replication_slot('{name}', '{plugin}');")

    def drop_slots(self, prefix: str = "") -> None:
        ours = f"database = '{self.name}' AND slot_name LIKE '{prefix}%'"
        # A walsender takes a moment to notice that its client has gone.
        while self.sql(f"SELECT 1 FROM pg_replication_slots WHERE {ours} AND active;"):
            time.sleep(0.1)
        self.sql(f"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE {ours};")

    @contextmanager
    def scratch(self, name: str) -> Iterator["Database"]:
        mode = " DBCOMPATIBILITY 'PG'" if self.is_opengauss else ""
        self.sql(f"CREATE DATABASE {name}{mode};")
        with tempfile.TemporaryDirectory() as folder:
            database = replace(self, name=name, folder=Path(folder))
            try:
                yield database
            finally:
                database.drop_slots()
                self.sql(f"DROP DATABASE {name};")
