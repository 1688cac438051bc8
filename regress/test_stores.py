"""Stores that differ from Amazon's. Each is MinIO behind a proxy that acts as it is said to."""

import hashlib
import hmac
import itertools
import re
import threading

import pytest

from buckets import SECRET, Forwarder, lose, wait_for_upload
from harness import wait_until
from test_bucket import DIGEST, NOISE


class Ceph(Forwarder):
    def answer(self, headers, body):
        if '"' in headers.get("If-Match", ""):
            return 412, [], b""
        return super().answer(headers, body)


class Google(Forwarder):
    """A write's only condition is its generation, which needs Google's names in the signature."""

    generations, numbers, lock = {}, itertools.count(1), threading.Lock()

    def is_signed_by_googles_names(self, body):
        found = re.fullmatch(
            r"GOOG4-HMAC-SHA256 Credential=\w+/(\d+/[^/]+/storage/goog4_request), ?"
            r"SignedHeaders=(.*), ?Signature=(.*)",
            self.headers["Authorization"],
        )
        if not found or any(name.lower().startswith("x-amz-") for name in self.headers):
            return False
        scope, names, signature = found.groups()
        lines = [f"{name}:{self.headers[name]}" for name in names.split(";")]
        request = [self.command, self.path, "", *lines, "", names, hashlib.sha256(body).hexdigest()]
        digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
        text = f"GOOG4-HMAC-SHA256\n{self.headers['x-goog-date']}\n{scope}\n{digest}"
        key = f"GOOG4{SECRET}".encode()
        for part in *scope.split("/"), text:
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature

    def answer(self, headers, body):
        with self.lock:
            wanted = self.headers["x-goog-if-generation-match"]
            if wanted and not self.is_signed_by_googles_names(body):
                return 400, [], b"<Error><Code>ExcessHeaderValues</Code></Error>"
            if wanted and int(wanted) != self.generations.get(self.path, 0):
                return 412, [], b""
            if self.command == "PUT":
                headers = self.signed_anew(body)
                self.generations[self.path] = next(self.numbers)
            if self.command == "DELETE":
                self.generations.pop(self.path, None)
            status, answered, content = super().answer(headers, body)
            if self.path in self.generations:
                answered.append(("x-goog-generation", self.generations[self.path]))
            return status, answered, content


@pytest.mark.parametrize("store", [Ceph, Google])
def test_a_take_over_fences_the_old_owner(s3, store):
    _, through_proxy = s3.proxy(store)
    first, second = s3.sidecar(through_proxy), s3.sidecar(through_proxy)
    first.init("t")
    first.psql("t", "CREATE TABLE t AS SELECT 7")
    first.varve("sync")
    first.varve("stop", "t")
    second.varve("tenant", "load", "t", "--take-over")
    first.varve("sync", "t", check=False)
    wait_until(lambda: not first.json("tenant", "list"), "the first has given it up")
    assert second.psql("t", "TABLE t") == "7"


class ShortFirstPage(Forwarder):
    """Later pages are asked for with the sidecar's own signature."""

    def answer(self, headers, body):
        if "list-type" in self.path and "continuation-token" not in self.path:
            self.path += "&max-keys=1"
            headers = self.signed_anew(body)
        return super().answer(headers, body)


def test_a_listing_goes_on_from_a_token_with_a_plus(s3):
    first = s3.sidecar()
    first.init("t")
    first.varve("tenant", "unload", "t")
    s3.put(">>>>>/stray", b"")  # MinIO's token is the last name in Base64.
    proxy, through_proxy = s3.proxy(ShortFirstPage)
    assert "the bucket has: t\n" in s3.sidecar(through_proxy).varve("status").stdout
    assert any(re.search("continuation-token=[^&]*%2B", path) for _, path, _ in proxy.requests)


def test_a_listing_that_fails_holds_up_no_upload(s3):
    proxy, through_proxy = s3.proxy()
    proxy.fault, proxy.picks = "403", lambda _, path: "list-type" in path and "objects" in path
    sidecar = s3.sidecar(through_proxy)
    compute = sidecar.new_compute()
    sidecar.varve("down")
    sidecar.up()
    compute.sql("CREATE TABLE t AS SELECT 7")
    wait_for_upload(compute)
    wait_until(lambda: "unused objects" in sidecar.log(), "the log tells of it")


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_an_empty_answer_is_not_taken_for_an_upload(s3, method):
    proxy, through_proxy = s3.proxy()
    sidecar = s3.sidecar(through_proxy)
    compute = sidecar.new_compute()
    mark = "uploadId" if method == "POST" else "/objects/"
    proxy.picks = lambda verb, path: verb == method and mark in path
    proxy.fault = "empty"
    compute.sql(NOISE.format("big", 30000 if method == "POST" else 100))
    digest = compute.value(DIGEST.format("big"))
    assert re.search("has not (completed|confirmed) the upload", sidecar.refused("sync"))
    proxy.mend()
    sidecar.varve("sync")
    compute.kill()
    lose(sidecar)
    heir = s3.sidecar()
    heir.varve("tenant", "load", "t", "--take-over")
    assert heir.psql("t", DIGEST.format("big")) == digest
