"""A sidecar with a router, and clients that speak to it."""

import contextlib
import re
import socket
import struct
from pathlib import Path
from urllib.parse import urlsplit

from harness import Compute, Sidecar, run, wait_until
from plain import free_port

CAN_CONFINE = run("unshare", "-rm", "true", check=False).returncode == 0


class Routed(Sidecar):
    def __init__(self, *options, host="127.0.0.1"):
        self.port = free_port()
        super().__init__(f"router.listen={host}:{self.port}", *options)

    def client(self, moment, *words):
        """Something to run SQL on, by the URL that "varve url" prints."""
        return at_url(self, self.varve("url", moment, *words).stdout.strip())

    def awake(self):
        return {each["branch"]: each for each in self.json("status")["servers"]}

    def pid_of(self, ref):
        return Compute(self, ref, self.home / "computes" / ref / "data").pid()

    def wait_for_sleep(self, ref):
        wait_until(lambda: self.pid_of(ref) is None, f"{ref} sleeps")

    def configure(self, text):
        (self.home / "varve.toml").write_text(text)
        reloads = self.log().count("reloaded")
        self.varve("reload")
        wait_until(lambda: self.log().count("reloaded") > reloads, "it has reloaded")


def at_url(sidecar, url):
    client = Compute(sidecar, None, Path("/nonexistent"))
    client.url = url
    return client


def password_in(url):
    return urlsplit(url).password


def startup_packet(**parameters):
    body = b"".join(f"{name}\0{value}\0".encode() for name, value in parameters.items())
    return struct.pack("!II", len(body) + 9, 3 << 16) + body + b"\0"


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(9999):
            received += more
    return received


def guess(port, **parameters):
    """Logs in with a wrong password. Returns the salt, and all else that the router said."""

    def send(body):
        connection.sendall(b"p" + struct.pack("!I", len(body) + 4) + body)

    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        connection.sendall(startup_packet(**parameters))
        offer = connection.recv(999)
        send(b"SCRAM-SHA-256\0" + struct.pack("!I", 9) + b"n,,n=,r=a")
        nonce, salt, count = re.search(rb"r=(.*),s=(.*),i=(.*)", connection.recv(999)).groups()
        send(b"c=biws,r=" + nonce + b",p=" + b"A" * 43 + b"=")
        return salt, (offer, len(nonce), len(salt), count, read_to_end(connection))
