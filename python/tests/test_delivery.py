import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Database, changes, eventually

import gauss_cdc


def test_each_run_goes_on_from_the_last(db: Database) -> None:
    db.create()
    assert db.catch_up() == ["I1"]
    assert db.catch_up() == []
    db.sql("UPDATE t SET id = 1; UPDATE t SET id = 2; TRUNCATE t; INSERT INTO t VALUES (3)")
    assert db.catch_up() == ["U1", "D1", "I2", "T", "I3"]
    gauss_cdc.resnapshot(**db.job, table="public.t")
    assert db.catch_up() == ["T", "I3"]
    gauss_cdc.drop(db.url, slot=db.name, state=db.state)
    assert db.sql("SELECT count(*) FROM pg_replication_slots") == "0"
    assert db.catch_up() == ["I3"]


def test_a_batch_comes_again_unless_the_next_was_asked_for(db: Database) -> None:
    db.create()
    with pytest.raises(ZeroDivisionError), db.read() as reader:
        assert changes(next(reader)) == ["I1"]
        db.sql("INSERT INTO t VALUES (2)")
        unacknowledged = next(reader).to_dicts()
        raise ZeroDivisionError
    for batch in db.read():
        assert batch.to_dicts() == unacknowledged
        break
    assert db.catch_up() == ["I2"]


def test_a_crash_in_the_body_loses_nothing(db: Database) -> None:
    db.create()
    db.catch_up()
    db.sql("INSERT INTO t VALUES (2)")
    assert db.spawn("for batch in reader: os._exit(7)").wait() == 7
    assert db.catch_up() == ["I2"]


def test_a_stopped_reader_repeats_nothing(db: Database) -> None:
    db.create()
    reader, seen = db.read(), []
    for batch in reader:
        seen += changes(batch)
        reader.stop()
    assert (seen, db.catch_up()) == (["I1"], [])


def test_a_slow_body_keeps_its_connection(db: Database) -> None:
    db.create()
    db.catch_up()
    db.sql("INSERT INTO t VALUES (2)")
    with db.read(options={"status.update.interval.ms": 100}) as reader:
        next(reader)
        sender = db.sql("SELECT active_pid FROM pg_replication_slots")
        replies = set()

        def has_kept_replying() -> bool:
            replies.add(db.sql(f"SELECT reply_time FROM pg_stat_replication WHERE pid = {sender}"))
            return len(replies) > 5

        eventually(has_kept_replying)
        db.sql("INSERT INTO t VALUES (3)")
        assert changes(next(reader)) == ["I3"]
        assert db.sql("SELECT active_pid FROM pg_replication_slots") == sender


def test_a_lost_connection_repeats_nothing(db: Database) -> None:
    db.create()
    db.catch_up()
    db.sql("INSERT INTO t VALUES (2)")
    with db.read() as reader:
        assert changes(next(reader)) == ["I2"]
        db.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots; INSERT INTO t VALUES (3)")
        assert changes(next(reader)) == ["I3"]


def test_ctrl_c_interrupts_the_wait(db: Database) -> None:
    db.create()
    with db.spawn("for batch in reader: print(len(batch))") as process:
        assert process.stdout and process.stdout.readline() == "1\n"
        db.sql("INSERT INTO t VALUES (2)")
        assert process.stdout.readline() == "1\n"
        end = db.sql("SELECT pg_current_wal_lsn()")
        eventually(lambda: db.sql(f"SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn >= '{end}'"))
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    assert db.catch_up() == []


def test_other_threads_run_during_the_wait(db: Database) -> None:
    db.create()
    db.catch_up()
    reader, is_polling, interval = db.read(), threading.Event(), sys.getswitchinterval()

    def consume() -> list[gauss_cdc.Batch]:
        is_polling.set()
        return list(reader)

    # Python then never takes the GIL from a thread, so only the reader can let this one go on.
    sys.setswitchinterval(1000)
    try:
        with ThreadPoolExecutor() as threads:
            batches = threads.submit(consume)
            is_polling.wait()
            eventually(lambda: db.sql("SELECT 1 FROM pg_replication_slots WHERE active"))
            reader.stop()
            assert batches.result() == []
    finally:
        sys.setswitchinterval(interval)


def test_another_thread_can_close_the_reader(db: Database) -> None:
    db.create()
    db.catch_up()
    reader = db.read()
    with ThreadPoolExecutor() as threads:
        batches = threads.submit(list, reader)
        eventually(lambda: db.sql("SELECT 1 FROM pg_replication_slots WHERE active"))
        reader.close()
        assert batches.result() == []


def test_a_forked_child_neither_ends_the_job_nor_holds_it(db: Database) -> None:
    db.create()
    db.catch_up()
    db.sql("INSERT INTO t VALUES (2)")
    code = (
        "next(reader)\n"
        "if not os.fork(): raise SystemExit\n"
        "print(os.wait()[1])\n"
        "print(len(next(reader)))\n"
        "if not (sleeper := os.fork()): __import__('signal').pause()\n"
        "reader.close()\n"
        "print(sleeper)"
    )
    with db.spawn(code) as process:
        assert process.stdout and process.stdout.readline() == "0\n"
        with pytest.raises(gauss_cdc.TransientError, match="in use"):
            db.catch_up()
        db.sql("INSERT INTO t VALUES (3)")
        assert process.stdout.readline() == "1\n"
        sleeper = int(process.stdout.readline())
        try:
            assert db.catch_up() == ["I3"]
        finally:
            os.kill(sleeper, signal.SIGKILL)


def test_a_key_that_becomes_text_needs_a_new_read(db: Database) -> None:
    db.create()
    db.catch_up()
    with pytest.raises(gauss_cdc.Error, match="resnapshot"):
        db.catch_up(text_columns=["id"])
    gauss_cdc.resnapshot(**db.job, table="public.t")
    assert db.catch_up(text_columns=["id"]) == ["T", "I1"]


def test_an_option_that_is_none_is_not_given(db: Database, caplog: pytest.LogCaptureFixture) -> None:
    db.create()
    assert db.catch_up(options={"password": None, "execution.checkpoint.interval": 100}) == ["I1"]
    assert "interval" not in caplog.text


def test_a_bad_job_is_told_from_an_outage(db: Database) -> None:
    with pytest.raises(gauss_cdc.InvalidJobError, match="slot"):
        db.read(slot="Not a name")
    with pytest.raises(gauss_cdc.InvalidJobError, match="public.t"):
        db.catch_up()
    with socket.socket() as unheard, pytest.raises(gauss_cdc.TransientError) as raised:
        unheard.bind(("127.0.0.1", 0))
        url = f"postgres://user:secret@127.0.0.1:{unheard.getsockname()[1]}/db"
        db.catch_up(url=url, options={"job.retry.times": 0})
    assert isinstance(raised.value, gauss_cdc.Error)
    assert "secret" not in str(raised.value)


def test_warnings_are_logged(db: Database, caplog: pytest.LogCaptureFixture) -> None:
    db.create("id int PRIMARY KEY, _op text", "(1, 'x')")
    db.catch_up(options={"snapshot.splt.size": 5}, text_columns=["public.t.id", "ic.t.id"])
    assert '`text_columns` has "ic.t.id"' in caplog.text and "public.t.id" not in caplog.text
    assert "snapshot.split.size" in caplog.text
    assert "is written as _op_" in caplog.text
