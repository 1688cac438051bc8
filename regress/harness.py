"""Real sidecars and servers in scratch directories, driven as a user would drive them."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import grpc
import psycopg2

import varve_pb2 as pb

HERE = Path(__file__).parent
PREFIX = Path(shutil.which("varve")).parents[1]  # Of the installation under test.
PAGE_SIZE = 8192
SMALL = {"shared_buffers": "2MB", "varve.cache_size": "8MB"}
# A server's log also has its clients' errors, so only these count there.
SERVER_FAULT = r".*(?:PANIC|TRAP|internal error|terminated by signal (?:4|6|7|8|11|31):).*"
SIDECAR_FAULT = (
    r'(?m)^(?:\S+ \S+ error: |.*"level":"error"|.*internal error|SUMMARY: ThreadSanitizer).*'
)


def run(*words, check=True, timeout=300, **options):
    result = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, timeout=timeout, **options
    )
    assert not check or result.returncode == 0, f"{words}:\n{result.stdout}{result.stderr}"
    return result


def pg_config(option):
    return run(os.environ["PG_CONFIG"], option).stdout.strip()


PG_MAJOR = int(pg_config("--version").split()[1].split(".")[0])


def checksum_flags(checksums):
    """For initdb, whose default changed in 18."""
    return ["--data-checksums"] if checksums else ["--no-data-checksums"][: PG_MAJOR >= 18]


def template(*arguments):
    """A stopped cluster. initdb runs once for these arguments, for all tests and workers."""
    name = hashlib.sha256(repr(arguments).encode()).hexdigest()[:12]
    path = Path(tempfile.gettempdir()) / f"template-{name}"
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            run("initdb", "-N", "-E", "UTF8", "--locale=C", *arguments, path)
            # Or every import and every start would copy initdb's WAL. The reset forgets the
            # server's settings, which a run puts back.
            run("pg_resetwal", path)
            run("postgres", "--single", "-F", "-D", path, "template1", input="")
    return path


def wait_until(condition, what, timeout=60):
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        # A question that is costly to ask must leave the processors to what it waits for.
        time.sleep(min(0.02 + 4 * (time.monotonic() - began), 0.4))


def parse_lsn(text):
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except OSError:
        return False


def children(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += [int(child) for child in listing.read_text().split()]
    return [child for child in found if is_alive(child)]


def dynamic_segments(pid):
    with contextlib.suppress(OSError):
        return re.findall(r"(?m)/dev/shm/PostgreSQL\.\d+$", Path(f"/proc/{pid}/maps").read_text())
    return []


def kill(*pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids)), "the killed processes are gone")


def pause(pid):
    """SIGSTOP takes effect thread by thread, so this waits until none can run."""

    def can_run(thread):
        with contextlib.suppress(OSError):
            return (thread / "stat").read_text().rsplit(")", 1)[1].split()[0] in "RS"

    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: not any(map(can_run, Path(f"/proc/{pid}/task").iterdir())), "it has stopped")


@contextlib.contextmanager
def paused(*pids):
    try:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                pause(pid)
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def flip_bits(path, *offsets):
    contents = bytearray(path.read_bytes())
    for offset in offsets:
        contents[offset] ^= 1
    path.write_bytes(contents)


def disk_usage(path):
    return int(run("du", "-sB1", "--exclude=pg_wal", path, check=False).stdout.split()[0])


class Sidecar:
    """Its store is always on a real disk. Servers' directories go to MEMORY, if that is set."""

    def __init__(self, *options, home=None):
        self.root = Path(tempfile.mkdtemp(prefix="t"))
        self.servers = Path(tempfile.mkdtemp(prefix="s", dir=os.environ.get("MEMORY", self.root)))
        self.home = home or self.root / "store"
        self.socket = self.home / "varve.sock"
        self.environment = {**os.environ, "VARVE_DIR": str(self.home)}
        self.options = [word for option in options for word in ("-o", option)]
        self.computes = []
        self.wrapper = []  # A command that runs varve.
        self.expected = []
        self.faults = []

    def __enter__(self):
        self.up()
        # For those that get no --pgdata. The router's sandboxes must hold in the usual layout.
        is_usual = self.home.parent != self.root or "router.listen" in " ".join(self.options)
        if "MEMORY" in os.environ and self.home.exists() and not is_usual:
            (self.home / "computes").symlink_to(self.servers)
        return self

    def __exit__(self, *_):
        managed = *self.home.glob("computes/*/*/data"), *self.servers.glob("*/*/data")
        for directory in {
            each.resolve() for each in (*managed, *(c.pgdata for c in self.computes))
        }:
            server = Compute(self, None, directory)
            print(f"---- {directory}\n{server.log()[-3000:]}")
            self.faults += re.findall(SERVER_FAULT, server.log())
            server.kill()
        self.varve("down")
        print(f"---- sidecar\n{self.log()[-3000:]}")
        self.faults += self.faults_in_log()
        shutil.rmtree(self.servers)
        shutil.rmtree(self.root)
        unexpected = [
            line for line in self.faults if not any(re.search(each, line) for each in self.expected)
        ]
        assert not unexpected, unexpected

    def faults_in_log(self):
        return re.findall(SIDECAR_FAULT, self.log())

    def expect(self, *patterns):
        """Lets these errors pass in its log, and in its servers'."""
        self.expected += patterns

    def varve(self, *words, **options):
        return run(*self.wrapper, "varve", *words, env=self.environment, **options)

    def refused(self, *words, status=1):
        """Runs a command that must fail, and returns what it said."""
        result = self.varve(*words, check=False)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        return result.stderr

    def up(self):
        self.varve("up", *self.options)

    def pid(self):
        return int((self.home / "varve.pid").read_text())

    def kill(self):
        kill(self.pid())

    def log(self):
        path = self.home / "varve.log"
        return path.read_text() if path.exists() else ""

    def init(self, tenant, *initdb_arguments):
        cluster = template("--auth-local=peer", "--auth-host=scram-sha-256", *initdb_arguments)
        self.varve("init", tenant, "--from", cluster)

    def status(self, ref):
        return self.json("status", ref)["branches"][0]

    def psql(self, moment, *statements):
        """Returns what "varve psql" prints for REF or REF@POINT."""
        commands = [word for statement in statements for word in ("-c", statement)]
        return self.varve(
            "psql", moment, "--", "-XqAt", "-vON_ERROR_STOP=1", *commands
        ).stdout.strip()

    def json(self, *words):
        return json.loads(self.varve(*words, "--json").stdout)

    def branch(self, ref, origin, *words):
        self.varve("branch", "create", ref, "--from", origin, *words)

    def store_bytes(self):
        return disk_usage(self.home / "tenants")

    def files(self, pattern):
        return sorted(self.home.glob(f"tenants/*/branches/*/{pattern}"))

    def compute(self, ref):
        self.computes.append(Compute(self, ref, self.servers / f"pgdata{len(self.computes)}"))
        return self.computes[-1]

    def new_compute(self, tenant="t", **settings):
        """Makes a tenant, and starts a server that has the extension."""
        self.init(tenant)
        compute = self.compute(tenant).start(**settings)
        compute.sql("CREATE EXTENSION varve")
        return compute

    def rpc(self, method, requests, response_type):
        """Makes one gRPC call of any shape, and returns all its responses."""
        with grpc.insecure_channel(f"unix:{self.socket}") as channel:
            call = channel.stream_stream(
                f"/varve.v1.Sidecar/{method}",
                lambda message: message.SerializeToString(),
                response_type.FromString,
            )
            return list(call(iter(requests), timeout=120))

    def flush(self, tenant, branch=""):
        request = pb.CompactRequest(branch=pb.Branch(tenant=tenant, branch=branch), flush_only=True)
        self.rpc("Compact", [request], pb.Done)

    def activity(self):
        return self.rpc("GetActivity", [pb.GetActivityRequest()], pb.GetActivityResponse)[0]

    def relations(self, branch, lsn=0):
        request = pb.ListRelationsRequest(branch=branch, lsn=lsn)
        responses = self.rpc("ListRelations", [request], pb.ListRelationsResponse)
        return [relation for response in responses for relation in response.relations]

    def get_pages(self, branch, lsn, ids):
        requests = [
            pb.GetPageRequest(branch=branch, lsn=lsn, pages=ids[first : first + 200])
            for first in range(0, len(ids), 200)
        ]
        responses = self.rpc("GetPage", requests, pb.GetPageResponse)
        return [page for response in responses for page in response.pages]


class Compute:
    def __init__(self, sidecar, ref, pgdata):
        self.sidecar, self.ref, self.pgdata = sidecar, ref, pgdata
        self.settings = dict(SMALL)
        self.url = None
        self.starts_cold = True  # So that a restart shows what the sidecar has.

    def start_command(self, *words):
        options = [word for item in self.settings.items() for word in ("-c", "%s=%s" % item)]
        return "start", self.ref, "--pgdata", self.pgdata, *options, *words

    def start(self, *words, **settings):
        self.settings.update({name.replace("__", "."): value for name, value in settings.items()})
        for listing in self.pgdata.glob("varve/*-pages") if self.starts_cold else ():
            listing.unlink()
        self.url = self.sidecar.varve(*self.start_command(*words)).stdout.strip()
        return self

    def stop(self, *words):
        self.sidecar.varve("stop", self.ref, "--pgdata", self.pgdata, *words)

    def restart(self, **settings):
        self.stop()
        self.start(**settings)

    def rebuild(self):
        """Throws the server and its directory away, and starts another."""
        self.discard()
        self.start()

    def discard(self):
        self.kill()
        self.sidecar.faults += re.findall(SERVER_FAULT, self.log())
        shutil.rmtree(self.pgdata)

    def pid(self):
        with contextlib.suppress(OSError, IndexError):
            pid = int((self.pgdata / "postmaster.pid").read_text().split()[0])
            if Path(f"/proc/{pid}/cwd").samefile(self.pgdata):
                return pid
        return None

    def kill(self):
        if pid := self.pid():
            segment = (self.pgdata / "postmaster.pid").read_text().splitlines()[6:7]
            os.kill(pid, signal.SIGSTOP)  # So that it forks no more.
            pids = *children(pid), pid
            shared = {path for each in pids for path in dynamic_segments(each)}
            kill(*pids)
            for line in filter(None, segment):
                run("ipcrm", "-m", line.split()[1], check=False)
            for path in shared:
                Path(path).unlink(missing_ok=True)

    def log(self):
        path = self.pgdata / "postgres.log"
        return path.read_text() if path.exists() else ""

    def connect(self, **options):
        connection = psycopg2.connect(self.url, **options)
        connection.autocommit = True
        return connection

    def session(self, **options):
        return Session(self.connect(**options))

    def sql(self, *statements, **options):
        with self.session(**options) as session:
            return [session.sql(statement) for statement in statements][-1]

    def value(self, query, **options):
        return self.sql(query, **options)[0][0]

    def accepts_connections(self):
        with contextlib.suppress(psycopg2.OperationalError):
            return self.value("SELECT true")
        return False


class Session(contextlib.AbstractContextManager):
    def __init__(self, connection):
        self.connection = connection

    def __exit__(self, *_):
        self.connection.close()

    def sql(self, statement):
        with self.connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def value(self, query):
        return self.sql(query)[0][0]
