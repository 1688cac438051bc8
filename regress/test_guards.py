"""Each way to misuse a compute gets a clear message, and loses nothing."""

import platform
import shutil
import struct
from pathlib import Path

import psycopg2
import pytest

from harness import pg_config, run, wait_until


@pytest.fixture
def loaded(compute):
    compute.sql("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id")
    return compute


def rows(compute):
    return compute.value("SELECT count(*) FROM t")


def failed_start(compute, *settings, program="postgres"):
    options = [word for setting in settings for word in ("-c", setting)]
    result = run(program, "-D", compute.pgdata, *options, check=False)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize(
    "settings, message",
    [
        (["shared_preload_libraries="], "varve_must_be_in_shared_preload_libraries"),
        (["wal_level=minimal", "max_wal_senders=0"], 'wal_level is "minimal"'),
        (["max_worker_processes=2"], "no room for the varve uploader"),
        (["varve.branch="], "varve.branch is not set"),
        (["varve.branch=other"], "this data directory belongs to t/main"),
        (["varve.sidecar=/nowhere.sock", "varve.timeout=100"], 'sidecar at "/nowhere.sock"'),
    ],
)
def test_wrong_setting_stops_the_start(loaded, settings, message):
    loaded.stop("--immediate")
    assert message in failed_start(loaded, *settings)
    assert rows(loaded.start()) == 1000


def test_failed_start_shows_the_servers_reason(sidecar):
    sidecar.init("t")
    compute = sidecar.compute("t")
    assert "no_such_setting" in sidecar.refused(*compute.start_command("-c", "no_such_setting=1"))
    assert compute.start().value("SELECT 1") == 1


def test_failed_first_start_can_be_mended_in_the_directory(loaded):
    with open(loaded.pgdata / "postgresql.conf", "a") as file:
        file.write("this is no setting\n")
    loaded.stop()
    shutil.rmtree(loaded.pgdata)
    assert "syntax error" in loaded.sidecar.refused(*loaded.start_command())
    settings = loaded.pgdata / "postgresql.conf"
    settings.write_text(settings.read_text().replace("this is no setting", ""))
    assert rows(loaded.start()) == 1000


def test_extension_needs_the_library_preloaded(tmp_path):
    run("initdb", "-N", tmp_path / "plain")
    single = "postgres", "--single", "-D", tmp_path / "plain"
    result = run(*single, "postgres", input="CREATE EXTENSION varve;\n")
    assert "varve must be in shared_preload_libraries" in result.stderr
    result = run(
        *single,
        "-c",
        "shared_preload_libraries=varve",
        "postgres",
        input="CREATE EXTENSION varve;\nTABLE varve.status;\nSELECT varve.evict();\n",
    )
    assert '"detached"' in result.stdout and "not on a branch" in result.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="edits an x86-64 relocation")
def test_postgres_without_the_table_is_refused(loaded):
    original = Path(pg_config("--bindir")) / "postgres"
    symbols = {
        words[2]: int(words[0], 16)
        for line in run("nm", "-D", original).stdout.splitlines()
        if len(words := line.split()) == 3
    }
    entry, other = (struct.pack("<QQ", 8, symbols[name]) for name in ("mdimmedsync", "mdclose"))
    altered = original.with_name("postgres-altered")
    altered.write_bytes(original.read_bytes().replace(entry, other))
    altered.chmod(0o700)
    loaded.stop()
    assert "cannot be hooked" in failed_start(loaded, program=altered)
    assert rows(loaded.start()) == 1000


@pytest.mark.one_major
def test_second_sidecar_is_refused(loaded):
    for command in ("serve", "up"):
        message = loaded.sidecar.refused(command)
        assert f"another sidecar (pid {loaded.sidecar.pid()}) is already running" in message
    loaded.sql("SELECT varve.evict()")
    assert rows(loaded) == 1000


@pytest.mark.one_major
def test_second_primary_is_refused(loaded):
    sidecar, second = loaded.sidecar, loaded.sidecar.compute("t")
    assert "already has a primary" in sidecar.refused(*second.start_command())
    assert "already running" in sidecar.refused("start", "t")
    # Without the command's own records, it is the sidecar that refuses.
    shutil.rmtree(sidecar.home / "computes/t")
    assert "which is connected" in sidecar.refused(*second.start_command())
    sidecar.kill()
    sidecar.up()
    assert "which is connected" in sidecar.refused(*second.start_command())
    loaded.sql("INSERT INTO t VALUES (0)")
    assert rows(loaded) == 1001


def test_superseded_primary_never_writes_again(loaded):
    with loaded.session() as old:
        second = loaded.sidecar.compute("t").start("--take-over")
        with pytest.raises(psycopg2.Error):
            old.sql("INSERT INTO t VALUES (0)")
    wait_until(lambda: not loaded.pid(), "the old server has stopped")
    second.stop()
    assert "another primary has taken over" in loaded.sidecar.refused(*loaded.start_command())
    assert rows(second.start()) == 1000


def test_only_one_of_two_copies_of_a_directory_goes_on(loaded):
    copy = loaded.sidecar.compute("t")
    loaded.stop()
    shutil.copytree(loaded.pgdata, copy.pgdata)
    copy.start().sql("INSERT INTO t VALUES (0)")
    copy.stop()
    assert "another primary has taken over" in loaded.sidecar.refused(*loaded.start_command())
    assert rows(copy.start()) == 1001


def test_file_level_backups_fail_loudly(loaded, tmp_path):
    result = run("pg_basebackup", "-c", "fast", "-d", loaded.url, "-D", tmp_path / "b", check=False)
    assert result.returncode != 0 and "would hold no data" in result.stderr
    assert not (tmp_path / "b").exists()
    with pytest.raises(psycopg2.errors.FeatureNotSupported):
        loaded.sql("SELECT pg_backup_start('by rsync', true)")
    assert "\n1000\n" in run("pg_dump", loaded.url).stdout


@pytest.mark.one_major
def test_start_leaves_a_strangers_directory_alone(loaded):
    loaded.stop()
    other = loaded.sidecar.compute("t")
    other.pgdata.mkdir()
    (other.pgdata / "thesis.tex").write_text("only copy")
    assert "is not empty" in loaded.sidecar.refused(*other.start_command())
    assert [path.name for path in other.pgdata.iterdir()] == ["thesis.tex"]
    loaded.sidecar.init("u")
    assert "belongs to t/main" in loaded.sidecar.refused("start", "u", "--pgdata", loaded.pgdata)
    assert rows(loaded.start()) == 1000
