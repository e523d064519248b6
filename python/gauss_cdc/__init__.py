"""Change data capture for openGauss and PostgreSQL: a snapshot and then every change, as Arrow batches.

for batch in gauss_cdc.read(url, tables=["public.orders"], slot="orders", until_caught_up=True):
    frame = pyarrow.record_batch(batch)
"""

import json
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping

from . import _native
from ._native import Batch, Error, FatalError, InvalidJobError, TransientError

__all__ = [
    "Batch",
    "Error",
    "FatalError",
    "InvalidJobError",
    "Reader",
    "TransientError",
    "drop",
    "read",
    "resnapshot",
]

_logger = logging.getLogger(__name__)

_Options = Mapping[str, str | int | float | bool | list[str] | None]
_Path = str | os.PathLike[str]


class Reader(Iterator[Batch]):
    """The batches of a job, from `read`. Asking for the next one acknowledges the last."""

    def __init__(self, task: _native.Task) -> None:
        self._task = task
        self._batches = _run(task)

    def __next__(self) -> Batch:
        return next(self._batches)

    def stop(self) -> None:
        """Ends the loop after the batches in hand, and at a checkpoint. Safe from any thread."""
        self._task.stop()

    def close(self) -> None:
        """Ends the job now, and frees its slot and state. What was not acknowledged comes again."""
        self._task.close()
        _forward_log()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read(
    url: str,
    tables: Iterable[str] = (),
    *,
    slot: str | None = None,
    state: _Path | None = None,
    until_caught_up: bool = False,
    parallelism: int | None = None,
    text_columns: Iterable[str] = (),
    options: _Options | None = None,
) -> Reader:
    """Reads a snapshot of the tables and then their changes, or goes on from the last run.

    Args:
        url: `postgres://` or `opengauss://`. The `PG*` variables and `.pgpass` fill in what it lacks.
        tables: Names such as `public.orders`.
        slot: The replication slot, `gauss_cdc` by default. It keeps WAL on the server until `drop`.
        state: The directory of the checkpoint, `.gauss-cdc/<slot>` by default.
        until_caught_up: End once all that was committed before the start is delivered.
        parallelism: The number of connections that read the snapshot, 1 by default.
        text_columns: Columns to get as strings, each as `column` or `table.column`.
        options: Any source or `env` option of a job file.

    Raises:
        InvalidJobError: The arguments, or the server's set-up, are wrong.
        TransientError: While iterating, an outage outlasted the retries. Reading again is safe.
        FatalError: While iterating, something needs the fix that the message gives.
    """
    options = {"parallelism": parallelism, **(options or {})}
    # A batch waits for the next checkpoint, unless it is large.
    if not any(name.endswith("checkpoint.interval") for name in options):
        options["checkpoint.interval"] = 250
    job = _job(url, tables, slot, state, options)
    return Reader(job.read(until_caught_up, _names(text_columns)))


def drop(
    url: str,
    tables: Iterable[str] = (),
    *,
    slot: str | None = None,
    state: _Path | None = None,
    options: _Options | None = None,
) -> None:
    """Removes the slot, publication and state of the job that `read` runs with these arguments."""
    # The slot and the state say what there is to remove, so any choice of tables will do.
    names = _names(tables)
    chosen = {} if names or "table-names" in (options or {}) else {"table-pattern": ".*"}
    list(_run(_job(url, names, slot, state, {**chosen, **(options or {})}).drop()))


def resnapshot(
    url: str,
    tables: Iterable[str] = (),
    *,
    table: str,
    slot: str | None = None,
    state: _Path | None = None,
    options: _Options | None = None,
) -> None:
    """Has the job with these arguments read `table` again, behind a truncate; or every table, for `*`."""
    list(_run(_job(url, tables, slot, state, options or {}).resnapshot(table)))


def _job(
    url: str, tables: Iterable[str], slot: str | None, state: _Path | None, options: _Options
) -> _native.Job:
    given = [*options.items(), ("slot.name", slot)]
    texts = {name: _spell(value) for name, value in given if value is not None}
    job = _native.Job(url, _names(tables), texts, None if state is None else os.fspath(state))
    _forward_log()
    return job


def _spell(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _run(task: _native.Task) -> Generator[Batch, None, None]:
    """Each poll is short, so Python gets to handle signals in between."""
    try:
        has_ended = False
        while not has_ended:
            batch, has_ended = task.poll()
            _forward_log()
            if batch is not None:
                yield batch
    finally:
        task.close()
        _forward_log()


def _forward_log() -> None:
    for level, message in _native.take_log():
        _logger.log(level, "%s", message)
