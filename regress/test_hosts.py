"""Other filesystems, a kernel that forbids io_uring, long idleness, and a PostgreSQL that moves.

OTHER_DISK names a folder on one more filesystem to try.
"""

import datetime
import glob
import os
import socket
import struct
import sys
import tempfile
from pathlib import Path

import pytest

from harness import Sidecar, pg_config, run, wait_until

MOUNTS = {
    "tmpfs": 'mount -t tmpfs none "$0"',
    "overlay": 'cd "$0"; mkdir l u w; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w none .'
    "; cd - >/dev/null",
}
# As Docker's profile does.
FORBID_URING = """
import ctypes, os, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
for name in b"io_uring_setup", b"io_uring_enter", b"io_uring_register":
    seccomp.seccomp_rule_add(rules, 0x50001, seccomp.seccomp_syscall_resolve_name(name), 0)
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


def scan_a_cold_table(sidecar):
    """Returns what the sidecar says of its I/O, and whether doctor finds io_uring wanting."""
    # Parallel workers would waste some of each other's read-ahead, by chance.
    compute = sidecar.new_compute(autovacuum="off", max_parallel_workers_per_gather=0)
    compute.sql("CREATE TABLE t AS SELECT generate_series(1, 300000) AS n", "VACUUM t")
    sidecar.varve("compact", "t")
    compute.rebuild()
    assert compute.value("SELECT sum(n) FROM t") == 45000150000
    used, wasted = compute.sql("SELECT readahead_used, readahead_wasted FROM varve.stats")[0]
    assert used > 1000 and wasted < 100
    status = sidecar.json("status")
    (finding,) = [
        line for line in sidecar.varve("doctor").stdout.split("\n") if " io_uring  " in line
    ]
    assert ("works" in finding) == (not any("io_uring" in x for x in status["io_fallbacks"]))
    return status


@pytest.mark.parametrize("filesystem", ["own", *MOUNTS])
def test_a_store_on(filesystem, request):
    with tempfile.TemporaryDirectory(dir=os.environ.get("OTHER_DISK")) as disk:
        if filesystem == "own" or "OTHER_DISK" in os.environ:
            with Sidecar(home=Path(disk) / "s") as sidecar:
                assert scan_a_cold_table(sidecar)["loops"] > 0
            return
        mounted = "unshare", "-rm", "sh", "-ec", MOUNTS[filesystem] + '; exec "$@"'
        with tempfile.TemporaryDirectory(dir=disk) as trial:
            if run(*mounted, trial, "true", check=False).returncode != 0:
                pytest.skip(f"this user cannot mount {filesystem}")
        as_us = "unshare", f"--map-user={os.getuid()}", f"--map-group={os.getgid()}"
        again = sys.executable, "-m", "pytest", f"{__file__}::{request.node.name}"
        run(*mounted, disk, *as_us, *again, env={**os.environ, "OTHER_DISK": disk})


def test_a_kernel_that_forbids_io_uring():
    sidecar = Sidecar()
    sidecar.wrapper = [sys.executable, "-c", FORBID_URING]
    with sidecar:
        status = scan_a_cold_table(sidecar)
        assert not status["io_uring"] and "not permitted" in status["io_fallbacks"][0]


def frame(kind, flags, stream, payload=b""):
    return struct.pack("!I", len(payload))[1:] + struct.pack("!BBI", kind, flags, stream) + payload


def test_an_idle_stream_outlasts_the_two_hours_of_grpcs_keepalive():
    """An idle backend reads nothing, and so answers no ping. The sidecar's clock is sped up."""
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    sidecar = Sidecar("gc.interval=100d")
    # Behind the real one, since gRPC's timers wait for their deadlines by a raw system call.
    sidecar.wrapper = ["env", f"LD_PRELOAD={library}", "FAKETIME=-30d x2000"]
    with sidecar, socket.socket(socket.AF_UNIX) as link:
        sidecar.wrapper = []
        link.connect(str(sidecar.socket))
        fields = {
            ":method": "POST",
            ":scheme": "http",
            ":path": "/varve.v1.Sidecar/GetPage",
            ":authority": "localhost",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        headers = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items())
        preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        link.sendall(preface + frame(4, 0, 0) + frame(1, 4, 1, headers.encode()))

        def its_time():
            sidecar.varve("reload")
            return datetime.datetime.fromisoformat(sidecar.log().splitlines()[-1][:29])

        began = its_time()
        wait_until(lambda: its_time() > began + datetime.timedelta(hours=3), "3 hours have passed")
        link.setblocking(False)
        with pytest.raises(BlockingIOError):
            while link.recv(9999):
                pass


def test_a_tenant_is_told_where_its_postgres_has_gone(sidecar):
    link, wrapper = sidecar.root / "bin", sidecar.root / "pg_config"
    link.symlink_to(pg_config("--bindir"))
    wrapper.write_text(f'#!/bin/sh\n[ "$1" = --bindir ] && echo {link} || {link}/pg_config "$1"\n')
    wrapper.chmod(0o755)
    sidecar.varve("init", "t", "--pg-config", wrapper)
    sidecar.psql("t", "CREATE TABLE t AS SELECT 7")
    sidecar.varve("stop", "t")
    link.unlink()
    assert "pg_config=FILE" in sidecar.refused("start", "t")
    assert sidecar.refused("tenant", "set", "t", "pg_config=/missing/pg_config")
    sidecar.varve("tenant", "set", "t", f"pg_config={os.environ['PG_CONFIG']}")
    assert sidecar.psql("t@now", "TABLE t") == "7"
    sidecar.varve("down")
    sidecar.up()
    assert sidecar.psql("t", "TABLE t") == "7"
