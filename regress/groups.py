"""A real etcd, and a group of sidecars: on loopback, or each on a host of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psycopg2

from buckets import CREDENTIALS, KEY_ID, SECRET
from harness import Sidecar, run, wait_until
from network import Host
from plain import free_port

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split()


class Authority:
    def __init__(self, directory):
        self.certificate, self.key = directory / "ca.pem", directory / "ca.key"
        files = "-out", self.certificate, "-keyout", self.key
        run("openssl", "req", "-x509", *NEW_KEY, "-subj", "/CN=authority", *files)

    def issue(self, directory, host):
        certificate, key = directory / "certificate.pem", directory / "key.pem"
        signer = "-CA", self.certificate, "-CAkey", self.key
        facts = "-subj", "/CN=varve", "-addext", f"subjectAltName=IP:{host}"
        run("openssl", "req", *NEW_KEY, *signer, *facts, "-out", certificate, "-keyout", key)
        return certificate, key


class Loopback(contextlib.ExitStack):
    def place(self, _name):
        """Gives its address, and the command that runs a program there."""
        return "127.0.0.1", []


class Lan(contextlib.ExitStack):
    """Network namespaces on one bridge."""

    def __init__(self):
        super().__init__()
        self.hosts = {}
        self.switch = self.enter_context(Host("unshare", "-rn"))
        self.switch.ip("link add lan up type bridge")

    def place(self, name):
        if name not in self.hosts:
            host = self.enter_context(Host(*self.switch.as_root, "unshare", "-n"))
            host.address = f"10.0.0.{len(self.hosts) + 1}"
            self.switch.ip(f"link add to-{name} type veth peer name wire netns {host.holder.pid}")
            self.switch.ip(f"link set to-{name} master lan up")
            host.ip(f"address add {host.address}/24 dev wire")
            host.ip("link set wire up")
            host.ip("link set lo up")
            self.hosts[name] = host
        return self.hosts[name].address, self.hosts[name].as_us

    @contextlib.contextmanager
    def cut(self, *pairs):
        """What the first of each pair sends to the second is lost without a sign."""
        links = [(self.hosts[one], self.hosts[other].address) for one, other in set(pairs)]
        for host, address in links:
            host.ip(f"neighbour replace {address} lladdr 02:00:00:00:00:00 dev wire")
        try:
            yield
        finally:
            for host, address in links:
                host.ip(f"neighbour delete {address} dev wire")

    def isolate(self, name):
        others = set(self.hosts) - {name}
        return self.cut(*((name, other) for other in others), *((other, name) for other in others))


class Service(contextlib.AbstractContextManager):
    """A program that runs until it is killed. It is up once `probe` succeeds."""

    def __init__(self, command, probe, **variables):
        self.command, self.probe, self.variables = command, probe, variables
        self.process = None

    def __enter__(self):
        self.process = subprocess.Popen(
            [str(word) for word in self.command],
            env={**os.environ, **self.variables},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            wait_until(lambda: run(*self.probe, check=False).returncode == 0, "it answers")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def down(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


def make_etcd(directory, network, authority):
    host, there = network.place("etcd")
    directory.mkdir()
    certificate, key = authority.issue(directory, host)
    url, peer = f"https://{host}:{free_port()}", f"http://127.0.0.1:{free_port()}"
    options = {
        "data-dir": directory / "data",
        "listen-client-urls": url,
        "advertise-client-urls": url,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
        "cert-file": certificate,
        "key-file": key,
        "trusted-ca-file": authority.certificate,
        "client-cert-auth": "true",
        "heartbeat-interval": 20,
        "election-timeout": 200,
    }
    files = "--cacert", authority.certificate, "--cert", certificate, "--key", key
    probe = "curl", "-sf", "--noproxy", "*", *files, "-d", '{"key": "AA=="}', f"{url}/v3/kv/range"
    command = "etcd", *(f"--{name}={value}" for name, value in options.items())
    return url, Service([*there, *command], [*there, *probe])


def make_s3(directory, network):
    host, there = network.place("s3")
    (directory / "varve").mkdir(parents=True)
    address = f"{host}:{free_port()}"
    probe = "curl", "-sf", "--noproxy", "*", f"http://{address}/minio/health/cluster"
    return f"http://{address}", Service(
        [*there, "minio", "server", "--quiet", "--address", address, directory],
        [*there, *probe],
        MINIO_ROOT_USER=KEY_ID,
        MINIO_ROOT_PASSWORD=SECRET,
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
    )


def without_proxies(environment):
    return {name: value for name, value in environment.items() if "proxy" not in name.lower()}


class Member(Sidecar):
    def __init__(self, group, name, *options):
        self.name = name
        self.host, there = group.network.place(name)
        self.address = f"{self.host}:{free_port()}"
        super().__init__(*group.options, f"listen={self.address}", *options)
        self.wrapper = there
        self.environment = without_proxies({**self.environment, **CREDENTIALS})
        self.certificate, key = group.authority.issue(self.root, self.host)
        self.options += ["-o", f"tls.certificate={self.certificate}", "-o", f"tls.key={key}"]
        self.single_options = list(self.options)
        ca = group.authority.certificate
        for option in f"group.etcd={group.etcd_url}", f"group.etcd_ca={ca}", f"group.name={name}":
            self.options += ["-o", option]

    def preload_sync_faults(self):
        """Starts it again, so that the next two have an effect."""
        self.varve("down")
        library = shutil.which("sync_faults.so")
        self.wrapper = [*self.wrapper, "env", f"LD_PRELOAD={library}", f"SYNC_FAULTS={self.root}"]
        self.up()

    @contextlib.contextmanager
    def slow_syncs(self, microseconds, fault="slow"):
        with open(self.root / fault, "wb") as file:
            file.truncate(microseconds)
        try:
            yield
        finally:
            (self.root / fault).unlink()

    def failing_syncs(self):
        return self.slow_syncs(0, "broken")

    def lose(self):
        """Its process and its disk."""
        self.kill()
        self.faults += self.faults_in_log()
        print(f"---- {self.name}, before it was lost\n{self.log()[-3000:]}")
        shutil.rmtree(self.home)


class Group(contextlib.ExitStack):
    """It has no members until they are added."""

    def __init__(self, *options, network=Loopback, s3=False):
        super().__init__()
        self.members = {}
        with contextlib.ExitStack() as stack:
            self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="g")))
            self.network = stack.enter_context(network())
            self.authority = Authority(self.root)
            self.etcd_url, self.etcd = make_etcd(self.root / "etcd", self.network, self.authority)
            stack.enter_context(self.etcd)
            bucket = self.root / "bucket"
            bucket.mkdir()
            self.options = [f"remote.url=file://{bucket}", *options]
            if s3:
                endpoint, self.s3 = make_s3(bucket, self.network)
                stack.enter_context(self.s3)
                self.options[:1] = "remote.url=s3://varve", f"remote.endpoint={endpoint}"
            self.push(stack.pop_all())

    def add(self, names, *options):
        for name in names:
            self.members[name] = self.enter_context(Member(self, name, *options))
        for member in self.members.values():
            wait_until(lambda: self.is_seen_whole_by(member), "the members see each other")
        return self

    def is_seen_whole_by(self, member):
        seen = member.json("group", "status")["members"]
        return {each["name"] for each in seen if each["up"]} >= set(self.members)

    def client(self, *scope):
        """The command on a host of its own, which knows every member."""
        first = next(iter(self.members.values()))
        client = Client()
        client.wrapper = self.network.place("client")[1]
        client.environment.update(
            VARVE_ADDRESS=", ".join(each.address for each in self.members.values()),
            VARVE_TOKEN=first.varve("token", "create", *scope or ["--admin"]).stdout.strip(),
            VARVE_CA=str(self.authority.certificate),
        )
        self.asker = getattr(self, "asker", client)
        return self.enter_context(client)

    def tenant(self, name="t"):
        def current():
            status = self.asker.json("group", "status")
            return not status["etcd_problem"] and status

        listed = wait_until(current, "etcd has been read")["tenants"]
        return next((each for each in listed if each["tenant"] == name), None)

    def primary(self, name="t"):
        return self.members[self.tenant(name)["primary"]]

    def standbys(self, name="t"):
        found = self.tenant(name)
        return [self.members[each] for each in found["in_sync"] if each != found["primary"]]

    def await_copies(self, count, name="t"):
        def has_them():
            found = self.tenant(name)
            return found and len(found["in_sync"]) == count and not found["problem"]

        wait_until(has_them, f"{name} has {count} copies")


class Client(Sidecar):
    def up(self):
        """It has no sidecar of its own."""


class Writer(contextlib.AbstractContextManager):
    """One session that commits without end, and must never see an error."""

    def __init__(self, connection, padding_bytes=0):
        self.connection = connection
        self.padding_bytes = padding_bytes
        self.times = []  # When each commit was acknowledged.
        self.error = None
        self.is_stopping = False
        self.thread = threading.Thread(target=self.run, daemon=True)

    def __enter__(self):
        self.connection.cursor().execute("CREATE TABLE IF NOT EXISTS written (id int)")
        self.thread.start()
        self.await_commits()
        return self

    def __exit__(self, kind, *_):
        self.is_stopping = True
        if not kind:
            self.thread.join()
            self.connection.close()
            assert self.error is None

    def run(self):
        try:
            with self.connection.cursor() as cursor:
                while not self.is_stopping:
                    cursor.execute(
                        "INSERT INTO written SELECT %s"
                        " FROM pg_logical_emit_message(true, '', repeat('x', %s))",
                        [len(self.times), self.padding_bytes],
                    )
                    self.times.append(time.monotonic())
                    time.sleep(0.005)
        except psycopg2.Error as error:
            self.error = error

    def await_commits(self, count=5):
        target = len(self.times) + count
        wait_until(lambda: self.error or len(self.times) >= target, "commits go on")
        assert self.error is None

    def audit(self, server):
        found = [number for (number,) in server.sql("SELECT id FROM written ORDER BY id")]
        assert found == list(range(len(self.times)))
