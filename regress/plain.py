"""Stock servers beside the sidecar, and ways to load and compare clusters."""

import contextlib
import re
import shutil
import socket
import subprocess

from harness import Compute, checksum_flags, parse_lsn, run, template, wait_until

BALANCES = """
SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
       (SELECT sum(bbalance) FROM pgbench_branches),
       (SELECT coalesce(sum(delta), 0) FROM pgbench_history)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Plain(Compute):
    """A server that pg_ctl runs. The sidecar's fixture cleans it up."""

    def __init__(self, sidecar, name="plain"):
        super().__init__(sidecar, None, sidecar.servers / name)
        sidecar.computes.append(self)
        self.port = free_port()
        self.settings = {"listen_addresses": "", "unix_socket_directories": sidecar.root}

    def initdb(self, *words, checksums=True):
        shutil.copytree(template(*checksum_flags(checksums), *words), self.pgdata)
        return self

    def control(self, *words, **options):
        environment = self.sidecar.environment
        return run("pg_ctl", "-D", self.pgdata, *words, env=environment, **options)

    def start(self, check=True, **settings):
        self.settings.update({name.replace("__", "."): value for name, value in settings.items()})
        options = " ".join(f"-c {name}={value}" for name, value in self.settings.items())
        self.url = f"postgresql:///postgres?host={self.sidecar.root}&port={self.port}"
        log = self.pgdata / "postgres.log"
        self.control("start", "-l", log, "-o", f"-p {self.port} {options}", check=check)
        return self

    def stop(self, mode="fast"):
        self.control("stop", "-m", mode)

    def kill(self):
        super().kill()
        # Its pid may linger as a zombie, which Postgres would take for a server.
        for lock in (
            self.pgdata / "postmaster.pid",
            self.sidecar.root / f".s.PGSQL.{self.port}.lock",
        ):
            lock.unlink(missing_ok=True)

    def standby(self, name):
        copy = Plain(self.sidecar, name)
        run("pg_basebackup", "-d", self.url, "-D", copy.pgdata, "-R", "-N", "-c", "fast")
        return copy.start()

    def slots(self):
        return [name for (name,) in self.sql("SELECT slot_name FROM pg_replication_slots")]


def lsn_of(server):
    return parse_lsn(server.value("SELECT pg_current_wal_flush_lsn()::text"))


def caught_up(source, tenant):
    lsn = lsn_of(source)
    status = source.sidecar.status
    wait_until(lambda: parse_lsn(status(tenant)["head_lsn"]) >= lsn, "the follower has caught up")


def dump(server):
    text = run("pg_dump", server.url).stdout
    return re.sub(r"(?m)^\\(un)?restrict .*$", "", text)


def load_pgbench(server, scale=1):
    run("pgbench", "-iq", f"-s{scale}", server.url)


def transactions(server):
    return server.value("SELECT count(*) FROM pgbench_history")


def wait_for_more(server, count=100):
    target = transactions(server) + count
    wait_until(lambda: transactions(server) >= target, "pgbench has done more")


@contextlib.contextmanager
def under_pgbench(server, must_survive=True):
    command = ["pgbench", "-n", "-c3", "-T600", server.url]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as load:
        try:
            wait_for_more(server, 20)
            yield
            survived = load.poll() is None
        finally:
            load.kill()
        errors = load.stderr.read()
    if must_survive:
        assert survived and b"error" not in errors, errors
        clients = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'"
        wait_until(lambda: server.value(clients) == 0, "pgbench's sessions have ended")


@contextlib.contextmanager
def paused(server):
    """Holds pgbench between transactions."""
    with server.session() as session:
        session.sql("BEGIN; LOCK pgbench_accounts IN EXCLUSIVE MODE")
        yield


def assert_balanced(server):
    assert len(set(server.sql(BALANCES)[0])) == 1


def assert_sound(server, checksums=True):
    """Checks a plain server with pg_amcheck and pg_checksums, and leaves it stopped."""
    run("pg_amcheck", "--install-missing", "--heapallindexed", "--parent-check", server.url)
    server.stop()
    if checksums:
        run("pg_checksums", "--check", server.pgdata)
