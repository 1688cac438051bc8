"""The servers on either side of a comparison."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import PG_MAJOR, Compute, Sidecar, pg_config, run

STOCK = {"shared_buffers": "128MB", "varve.cache_size": "64MB"}


class Plain:
    """A stock server with its default settings, but for those given to start()."""

    def __init__(self, root: Path, bindir: Path):
        self.root, self.bindir, self.pgdata = root, bindir, root / "data"
        self.url = f"postgresql:///postgres?host={root}"
        self.settings: dict[str, object] = {}

    def start(self, **settings: object) -> None:
        """With no settings, it has those of its last start."""
        self.settings = settings or self.settings
        settings = self.settings | {"listen_addresses": "", "unix_socket_directories": self.root}
        options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        self.control("start", "-l", self.root / "log", "-o", options)

    def stop(self, mode: str = "--fast") -> None:
        if (self.pgdata / "postmaster.pid").exists():
            self.control("stop", "-m", mode.removeprefix("--"))

    def restart(self, **settings: object) -> None:
        self.stop()
        self.start(**settings)

    def control(self, *words: object) -> None:
        run(self.bindir / "pg_ctl", "-D", self.pgdata, "-t", 280, *words)

    def log(self) -> str:
        return (self.root / "log").read_text()


@contextlib.contextmanager
def plain_server(bindir: Path | None = None) -> Iterator[Plain]:
    server = Plain(Path(tempfile.mkdtemp()), bindir or Path(pg_config("--bindir")))
    try:
        run(server.bindir / "initdb", "-E", "UTF8", "--locale=C", server.pgdata)
        server.start()
        yield server
    finally:
        server.stop()
        shutil.rmtree(server.root)


def direct_bindir() -> Path | None:
    """Of a Postgres that has debug_io_direct."""
    if PG_MAJOR >= 18:
        return Path(pg_config("--bindir"))
    other = os.environ.get("DIRECT_PG_CONFIG")
    return Path(run(other, "--bindir").stdout.strip()) if other else None


def psql(url: str, *statements: str) -> str:
    commands = [word for statement in statements for word in ("-c", statement)]
    return run("psql", "-XqAt", "-vON_ERROR_STOP=1", url, *commands).stdout.strip()


def load_pgbench(url: str, scale: int) -> None:
    subprocess.run(["pgbench", "-iq", f"-s{scale}", url], check=True, capture_output=True)


def tps(url: str, *options: str) -> float:
    output = run("pgbench", "-n", "-c8", "-j2", *options, url).stdout
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def new_compute(sidecar: Sidecar, tenant: str) -> Compute:
    sidecar.init(tenant)
    compute = sidecar.compute(tenant).start(**STOCK)
    compute.sql("CREATE EXTENSION varve")
    return compute


def pgbench_compute(sidecar: Sidecar, tenant: str, scale: int) -> Compute:
    compute = new_compute(sidecar, tenant)
    load_pgbench(compute.url, scale)
    return compute


def database_bytes(compute: Compute) -> int:
    return int(compute.value("SELECT sum(pg_database_size(oid)) FROM pg_database"))
