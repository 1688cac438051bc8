"""A real S3 server on loopback, a proxy that makes it misbehave, and sidecars that use them."""

import contextlib
import http.client
import http.server
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import boto3
import botocore.auth
import botocore.awsrequest
import botocore.config
import botocore.credentials
import botocore.exceptions

from harness import Sidecar, parse_lsn, wait_until
from plain import free_port, lsn_of

KEY_ID = "varve"
SECRET = "not-a-secret"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}


class Minio(contextlib.AbstractContextManager):
    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="s3", dir=os.environ.get("MEMORY")))
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
        self.process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.root],
            env={**os.environ, **{f"MINIO_{name}": value for name, value in settings.items()}},
            stdout=subprocess.DEVNULL,
        )
        self.s3 = self.client("s3")

    def __enter__(self):
        try:
            wait_until(self.make_bucket, "MinIO answers")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.root)

    def client(self, service):
        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=botocore.config.Config(retries={"max_attempts": 0}, proxies={}),
        )

    def make_bucket(self):
        assert self.process.poll() is None, "MinIO has exited"
        with contextlib.suppress(
            botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError
        ):
            return self.s3.create_bucket(Bucket="varve")
        return None


class Proxy(http.server.ThreadingHTTPServer):
    """`fault` is None, "down", "stuck", "503", "403", "flaky" or "unconditional".

    It meets the requests that `picks` says yes to, if they have `least_bytes`. "deaf" drops the
    answer, and "empty" answers 200 with nothing done.
    """

    request_queue_size = 128

    def __init__(self, port, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Forwarder)
        self.upstream = port
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.fault = None
        self.picks = lambda method, path: True
        self.least_bytes = 0
        self.requests = []
        self.was_stuck = False
        self.mended = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *_):
        self.mend()
        self.shutdown()
        self.server_close()

    def mend(self):
        self.fault = None
        self.mended.set()
        self.mended = threading.Event()

    def handle_error(self, *_):
        """A sidecar may hang up at any time."""


class Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def signed_anew(self, body, **headers):
        """These in place of the request's own."""
        request = botocore.awsrequest.AWSRequest(
            self.command, f"http://{self.headers['Host']}{self.path}", headers, body
        )
        credentials = botocore.credentials.Credentials(KEY_ID, SECRET)
        botocore.auth.S3SigV4Auth(credentials, "s3", "us-east-1").add_auth(request)
        return {"Host": self.headers["Host"], **request.headers}

    def answer(self, headers, body):
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        ) as link:
            link.request(self.command, self.path, body, headers)
            answer = link.getresponse()
            return answer.status, answer.getheaders(), answer.read()

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        mended, fault = self.server.mended, self.server.fault
        if len(body) < self.server.least_bytes or not self.server.picks(self.command, self.path):
            fault = None
        self.server.requests.append((self.command, self.path, self.headers.get("Range")))
        if fault == "stuck":
            self.server.was_stuck = True
            mended.wait()
        if fault in ("down", "stuck"):
            self.close_connection = True
            return
        if fault == "503" or fault == "flaky" and len(self.server.requests) % 4 == 0:
            return self.reply(503, [], b"")
        if fault in ("403", "empty"):
            return self.reply(403 if fault == "403" else 200, [], b"")
        headers = self.signed_anew(body) if fault == "unconditional" else dict(self.headers)
        answer = self.answer(headers, body)
        if fault == "deaf" or fault == "flaky" and len(self.server.requests) % 5 == 0:
            self.close_connection = True  # It was done, but the answer is lost.
            return
        self.reply(*answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class Bucket(contextlib.ExitStack):
    """Ends the sidecars that it has made."""

    def __init__(self, *options):
        super().__init__()
        self.options = ["remote.lag=400ms", *options]

    def unstarted(self, *options):
        sidecar = Sidecar(*self.options, *options)
        sidecar.environment.update(CREDENTIALS)
        # Whether it gets to see these is a matter of timing.
        sidecar.expect("has taken over", "the bucket .* does not answer", "503")
        return sidecar

    def sidecar(self, *options):
        return self.enter_context(self.unstarted(*options))

    def objects(self, tenant):
        return {
            key: size for key, size in self.sizes().items() if key.startswith(f"{tenant}/objects/")
        }


class DirectoryBucket(Bucket):
    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="bucket"))
        super().__init__(f"remote.url=file://{self.root}")
        self.callback(shutil.rmtree, self.root)

    def sizes(self):
        sizes = {}
        for path in self.root.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                if path.is_file():
                    sizes[str(path.relative_to(self.root))] = path.stat().st_size
        return sizes

    def get(self, key):
        return (self.root / key).read_bytes()

    def put(self, key, data):
        (self.root / key).write_bytes(data)


class S3Bucket(Bucket):
    def __init__(self, minio):
        # With characters that have to be escaped, and signed so.
        self.prefix = f"a b+c/{secrets.token_hex(4)}/"
        super().__init__(
            f"remote.url=s3://varve/{self.prefix}", f"remote.endpoint={minio.endpoint}"
        )
        self.minio, self.s3 = minio, minio.s3
        self.callback(shutil.rmtree, minio.root / "varve" / self.prefix, ignore_errors=True)

    def proxy(self, handler=None):
        """Returns it, and the option that sends a sidecar through it."""
        proxy = self.enter_context(Proxy(self.minio.port, handler))
        return proxy, f"remote.endpoint={proxy.endpoint}"

    def sizes(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(
            Bucket="varve", Prefix=self.prefix
        )
        found = [each for page in pages for each in page.get("Contents", [])]
        return {each["Key"].removeprefix(self.prefix): each["Size"] for each in found}

    def get(self, key):
        return self.s3.get_object(Bucket="varve", Key=self.prefix + key)["Body"].read()

    def put(self, key, data):
        self.s3.put_object(Bucket="varve", Key=self.prefix + key, Body=data)


@contextlib.contextmanager
def unstarted(bucket, *options):
    sidecar = bucket.unstarted(*options)
    try:
        yield sidecar
    finally:
        sidecar.varve("down")
        shutil.rmtree(sidecar.servers)
        shutil.rmtree(sidecar.root)


def refusal(sidecar):
    return sidecar.refused("up", *sidecar.options)


def uploaded_lsn(sidecar, ref):
    return parse_lsn(sidecar.status(ref)["upload"]["lsn"] or "0/0")


def wait_for_upload(compute):
    lsn = lsn_of(compute)
    wait_until(lambda: uploaded_lsn(compute.sidecar, compute.ref) >= lsn, "the bucket has the WAL")


def lose(sidecar):
    """Its process and its disk. Its computes' directories lie elsewhere."""
    sidecar.kill()
    shutil.rmtree(sidecar.home)


def move(compute, sidecar):
    with (compute.pgdata / "postgresql.auto.conf").open("a") as settings:
        settings.write(f"varve.sidecar = '{sidecar.socket}'\n")
    os.kill(compute.pid(), signal.SIGHUP)
    compute.sidecar = sidecar
