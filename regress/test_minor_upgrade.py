"""PostgreSQL is replaced by a later minor, under a running server and a running sidecar."""

import os
from pathlib import Path

import pytest

from harness import children, pg_config, run, wait_until
from plain import assert_balanced, load_pgbench, under_pgbench, wait_for_more

EARLIER = os.environ.get("EARLIER_PG_CONFIG")


@pytest.mark.skipif(not EARLIER, reason="EARLIER_PG_CONFIG names no earlier minor")
def test_nothing_is_stranded_and_redo_moves_to_the_new_program(sidecar):
    old, new = Path(EARLIER).parent, Path(pg_config("--bindir"))
    bindir = sidecar.root / "bin"
    bindir.symlink_to(old)
    wrapper = sidecar.root / "pg_config"
    wrapper.write_text(
        f'#!/bin/sh\n[ "$1" = --bindir ] && echo {bindir} || {bindir}/pg_config "$1"\n'
    )
    wrapper.chmod(0o755)

    def redo_runs_from(directory):
        try:
            programs = {Path(os.readlink(f"/proc/{pid}/exe")) for pid in children(sidecar.pid())}
        except OSError:
            return False
        return programs == {directory / "postgres"}

    sidecar.varve("init", "t", "--pg-config", wrapper)
    compute = sidecar.compute("t").start()
    version = compute.value("SHOW server_version_num")
    load_pgbench(compute)
    with under_pgbench(compute):
        wait_until(lambda: redo_runs_from(old), "there are workers")
        (sidecar.root / "next").symlink_to(new)
        (sidecar.root / "next").replace(bindir)
        wait_until(lambda: redo_runs_from(new), "they have been replaced")
        wait_for_more(compute)
    sidecar.branch("t/before", "t")

    compute.restart()
    assert compute.value("SHOW server_version_num") > version
    with under_pgbench(compute):
        pass
    for server in compute, sidecar.compute("t/before").start():
        assert_balanced(server)
        run("pg_amcheck", "--install-missing", "--heapallindexed", "-s", "public", server.url)
