"""remote.key_file: nothing in the bucket can be read or altered without the key."""

import secrets

import pytest

from buckets import lose, refusal, unstarted
from harness import wait_until

SECRETS = """CREATE TABLE customers AS SELECT g, 'top-secret ' || md5(g::text) AS name
             FROM generate_series(1, 60000) g"""
SUM = "SELECT md5(string_agg(name, '' ORDER BY g)) FROM customers"
UNCOMPRESSED = "store.compression=none"


@pytest.fixture
def key(tmp_path):
    """Makes a key's file, as an editor might save it, and returns the option that names it."""

    def make(setting="key_file"):
        path = tmp_path / secrets.token_hex(4)
        path.write_text(f"\ufeff{secrets.token_hex(32).upper()}\r\n")
        return f"remote.{setting}={path}"

    return make


def fill(sidecar):
    compute = sidecar.new_compute()
    compute.sql(SECRETS)
    digest = compute.value(SUM)
    compute.stop()
    sidecar.varve("sync")
    return digest


def contents(bucket):
    return {name: bucket.get(name) for name in bucket.sizes()}


def readable(bucket):
    marks = b"top-secret", b"VARVEROT", b"VARVELYR", b"VARVEWAL", b"VARVESKL"
    return [name for name, data in contents(bucket).items() if any(x in data for x in marks)]


def restart(sidecar, *options):
    sidecar.varve("down")
    sidecar.varve("up", *sidecar.options, *(word for each in options for word in ("-o", each)))


def encryption_check(sidecar, *options):
    words = *sidecar.options, *(word for each in options for word in ("-o", each))
    return sidecar.varve("doctor", *words, check=False).stdout.partition("encryption")[2]


def test_an_encrypted_tenant_is_recovered_on_an_empty_sidecar(bucket, key):
    right = key()
    first = bucket.sidecar(right, UNCOMPRESSED)
    digest = fill(first)
    assert first.json("status")["bucket"]["encrypted"]
    lose(first)
    assert not readable(bucket)

    before = contents(bucket)
    for options, said in ([key()], "another key"), ([], "has no key"):
        with unstarted(bucket, *options) as stranger:
            assert said in refusal(stranger)
    assert contents(bucket) == before

    heir = bucket.sidecar(right)
    heir.varve("tenant", "load", "t", "--take-over")
    assert heir.psql("t", SUM) == digest
    assert heir.json("status")["bucket"]["ranged_reads"] > 0
    heir.varve("verify")


def test_the_key_is_changed_without_uploading_the_layers(directory, key):
    old, new = key(), key()
    sidecar = directory.sidecar(old)
    digest = fill(sidecar)
    large = {
        name
        for name, size in directory.objects("t").items()
        if size > 1 << 20 and not name.endswith(".wal")
    }
    for tenant in "unloaded", "deleted":
        sidecar.varve("init", tenant)
    sidecar.varve("tenant", "unload", "unloaded")
    sidecar.varve("tenant", "delete", "deleted", "--yes")
    sidecar.varve("down")
    assert "another key" in sidecar.refused("up", *sidecar.options, "-o", new)
    restart(sidecar, new, old.replace("key_file", "previous_key_file"))
    sidecar.varve("sync")
    assert large and large <= set(directory.objects("t"))
    lose(sidecar)

    with unstarted(directory, old) as stale:
        assert "another key" in refusal(stale)
    heir = directory.sidecar(new)
    assert "every tenant" in encryption_check(heir, new)
    heir.varve("tenant", "load", "unloaded")
    heir.varve("init", "deleted")
    heir.varve("tenant", "load", "t", "--take-over")
    assert heir.psql("t", SUM) == digest


@pytest.mark.parametrize("is_evicted", [False, True])
def test_a_bucket_is_converted(directory, key, is_evicted):
    right = key()
    sidecar = directory.sidecar(UNCOMPRESSED)
    digest = fill(sidecar)
    assert readable(directory)
    if is_evicted:
        sidecar.varve("tenant", "unload", "t")
        restart(sidecar, right)
        assert "not yet wholly under the key: t" in encryption_check(sidecar, right)
        assert "--unencrypted" in sidecar.refused("tenant", "load", "t")
        sidecar.varve("tenant", "load", "t", "--unencrypted")
        sidecar.kill()
    restart(sidecar, right)

    def is_converted():
        try:
            return not readable(directory)
        except FileNotFoundError:
            return False

    wait_until(is_converted, "it has converted them by itself")
    restart(sidecar, right)
    assert sidecar.psql("t", SUM) == digest
    lose(sidecar)
    heir = directory.sidecar(right)
    heir.varve("tenant", "load", "t", "--take-over")
    assert heir.psql("t", SUM) == digest


def test_a_root_that_is_not_encrypted_is_not_believed(directory, key):
    sidecar = directory.sidecar()
    sidecar.init("t")
    plain_root = directory.get("t/root")
    restart(sidecar, key())
    sidecar.varve("sync")
    directory.put("t/root", plain_root)
    sidecar.expect("not encrypted")
    assert "not encrypted" in sidecar.refused("sync")


def test_a_bad_key_file_is_named(directory, tmp_path):
    (tmp_path / "short").write_text("ab" * 31)
    for name, said in ("short", "64 hexadecimal digits"), ("missing", "there is no file"):
        with unstarted(directory, f"remote.key_file={tmp_path / name}") as sidecar:
            assert said in refusal(sidecar)
    assert not directory.sizes()
