"""The sidecar as a service: systemd's protocol, reloading, the units and the shipped settings."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess

from harness import PREFIX, Sidecar, run, wait_until

UNITS = PREFIX / "lib/systemd/system"


@contextlib.contextmanager
def supervised(sidecar):
    """Runs it as systemd would, and gives its process and the socket of its notifications."""
    sidecar.varve("down")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(sidecar.root / "notify"))
        manager.settimeout(60)
        variables = {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "200000"}
        with subprocess.Popen(["varve", "serve"], env=sidecar.environment | variables) as process:
            try:
                yield process, manager
            finally:
                process.kill()


def test_it_tells_systemd_what_it_is_doing(sidecar):
    with supervised(sidecar) as (process, manager):

        def news():
            return wait_until(lambda: manager.recv(99).replace(b"WATCHDOG=1", b""), "it has news")

        assert manager.recv(99) == b"READY=1"
        assert sidecar.json("status")["pid"] == process.pid
        assert [manager.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        process.send_signal(signal.SIGHUP)
        assert [news(), news()] == [b"RELOADING=1", b"READY=1"]
        process.terminate()
        assert news() == b"STOPPING=1"
        assert process.wait(60) == 0


def test_a_reload_applies_what_it_can_and_names_the_rest(compute):
    sidecar = compute.sidecar
    settings = '\ufefflog.format = "json"\r\nlog.slow_read = "0"\r\nio.direct = false\r\n'
    (sidecar.home / "varve.toml").write_text(settings)
    sidecar.varve("reload")
    wait_until(lambda: "reloaded" in sidecar.log(), "it has reloaded")
    compute.sql("SELECT varve.evict()", "SELECT count(*) FROM pg_proc")
    wait_until(lambda: "slow read" in sidecar.log(), "a read is logged")
    lines = [json.loads(each) for each in re.findall(r"(?m)^\{.*\}$", sidecar.log())]
    assert [each["message"] for each in lines if "restart" in each["message"]] == [
        "io.direct changes only at a restart"
    ]


def test_a_mistake_in_the_settings_stops_a_reload_and_not_the_sidecar(sidecar):
    sidecar.expect("stay as they were")
    (sidecar.home / "varve.toml").write_text('log.format = "json"\nmemory_limt = "2GB"\n')
    assert re.search(r'(?s)varve.toml:2: .*mean "memory_limit"', sidecar.refused("reload"))
    os.kill(sidecar.pid(), signal.SIGHUP)
    wait_until(lambda: "error: the settings stay" in sidecar.log(), "it says so, as text")
    sidecar.varve("status")


def test_the_shipped_settings_are_all_there_is_and_can_be_turned_on():
    shipped = (PREFIX / "share/doc/varve/examples/varve.toml").read_text()
    keys = {f"{name}=" for name in re.findall(r"(?m)^#([\w.]+) = ", shipped)}
    assert keys == set(run("varve", "--complete", "up", "-o", "").stdout.split())

    sidecar = Sidecar()
    sidecar.home.mkdir()
    (sidecar.home / "varve.toml").write_text(re.sub(r"(?m)^#([\w.]+ = )", r"\1", shipped))
    with sidecar:
        sidecar.varve("reload")
        wait_until(lambda: "reloaded the settings" in sidecar.log(), "it has read them again")


def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for unit in UNITS.glob("varve*.service"):
        text = re.sub(r"/\S+/(bin|libexec)/varve", rf"{PREFIX}/\1/varve", unit.read_text())
        (tmp_path / unit.name).write_text(text)
    names = "varve.service", "varve-compute@app-test.service"
    variables = {"SYSTEMD_UNIT_PATH": f"{tmp_path}:", "MANPATH": f"{PREFIX}/share/man"}
    result = run("systemd-analyze", "verify", *names, env=os.environ | variables)
    assert result.stdout + result.stderr == ""
