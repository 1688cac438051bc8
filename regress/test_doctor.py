"""varve doctor finds what is wrong with a host, and says how to mend it."""

import json
import os
import shutil
from pathlib import Path

from harness import Sidecar, pg_config


def checkup(sidecar, *words, status):
    result = sidecar.varve("doctor", "--json", *words, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    findings = json.loads(result.stdout)
    assert all((each["remedy"] is None) == (each["status"] == "ok") for each in findings)
    return findings


def said(findings, check, status):
    return " ".join(
        f"{each['detail']} {each['remedy']}"
        for each in findings
        if (each["check"], each["status"]) == (check, status)
    )


def test_a_sound_host_passes_and_is_left_as_it_was(directory):
    sidecar = directory.sidecar()
    sidecar.init("t")
    found = checkup(sidecar, status=0)
    assert {"device", "latency", "io_uring", "O_DIRECT", "locked memory"} < {
        each["check"] for each in found
    }
    assert f"{pg_config('--bindir')} can be hooked" in said(found, "postgres", "ok")
    assert str(sidecar.socket) in said(found, "socket", "ok")
    assert "file://" in said(found, "bucket", "ok")
    assert list(sidecar.home.glob("varve-*.tmp")) == []


def test_each_fault_is_named_with_its_remedy(sidecar):
    sidecar.varve("down")
    sidecar.wrapper = ["prlimit", "--memlock=65536"]
    options = "io.uring=off", "io.direct=off", "remote.url=file:///proc/none"
    found = checkup(sidecar, *[f"-o{each}" for each in options], status=1)
    assert "varve up" in said(found, "socket", "warning")
    assert "io.uring = true" in said(found, "io_uring", "warning")
    assert "io.direct = true" in said(found, "O_DIRECT", "warning")
    assert "ulimit -l" in said(found, "locked memory", "warning")
    assert "/proc/none" in said(found, "bucket", "failure")

    (sidecar.home / "varve.toml").write_text("\nlisen = 'localhost:1'\n")
    report = sidecar.varve("doctor", check=False)
    assert report.returncode == 1
    assert "varve.toml:2" in report.stdout and 'mean "listen"' in report.stdout


def test_a_postgres_that_cannot_load_the_library_fails():
    with Sidecar() as sidecar:
        bindir = sidecar.root / "bin"
        bindir.mkdir()
        real = Path(pg_config("--bindir"))
        (bindir / "initdb").symlink_to(real / "initdb")
        shutil.copy("/bin/false", bindir / "postgres")
        wrapper = bindir / "pg_config"
        wrapper.write_text(
            f'#!/bin/sh\n[ "$1" = --bindir ] && echo {bindir} || {real}/pg_config "$1"\n'
        )
        os.chmod(wrapper, 0o755)
        sidecar.environment["PG_CONFIG"] = str(wrapper)
        found = checkup(sidecar, status=1)
        assert f"make install PG_CONFIG={wrapper}" in said(found, "postgres", "failure")
