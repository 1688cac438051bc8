"""A bucket behind the local disk: uploads, eviction, collection, and a bucket that misbehaves."""

import concurrent.futures
import contextlib
import threading

import grpc
import psycopg2
import pytest

import varve_pb2 as pb
from buckets import lose, refusal, unstarted, uploaded_lsn, wait_for_upload
from harness import disk_usage, wait_until
from plain import assert_balanced, dump, load_pgbench, lsn_of, under_pgbench, wait_for_more

MB = 1 << 20
T = pb.Branch(tenant="t")
NOISE = """CREATE TABLE {} AS SELECT id, (SELECT string_agg(md5(id || '-' || n), '')
           FROM generate_series(1, 30) n) AS noise FROM generate_series(1, {}) id"""
DIGEST = "SELECT md5(string_agg(md5(noise), '' ORDER BY id)) FROM {}"


def started(sidecar):
    compute = sidecar.new_compute("t")
    return compute


def traffic(sidecar):
    return sidecar.json("status")["bucket"]


@contextlib.contextmanager
def watching(path):
    """Gives the sizes that the directory has had."""
    sizes, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            sizes.append(disk_usage(path))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()


@pytest.fixture
def cold(s3):
    """Returns the digest of a table that is only in the bucket."""
    first = s3.sidecar()
    compute = started(first)
    compute.sql(NOISE.format("cold", 20000))
    digest = compute.value(DIGEST.format("cold"))
    first.varve("sync")
    compute.stop()
    first.varve("tenant", "unload", "t")
    return digest


@pytest.mark.long
def test_a_store_of_four_times_the_limit_is_right_and_stays_within_it(s3):
    limit = 32 * MB
    sidecar = s3.sidecar(f"disk_limit={limit}")
    with watching(sidecar.home / "tenants") as sizes:
        compute = started(sidecar)
        load_pgbench(compute, 2)
        compute.sql(NOISE.format("noise", 80000), "SELECT pg_create_restore_point('loaded')")
        expected = compute.value(
            NOISE.replace("CREATE TABLE {} AS", "WITH made AS (").format(80000)
            + ")"
            + DIGEST.format("made")
        )
        with under_pgbench(compute):
            wait_for_more(compute, 500)
        assert_balanced(compute)
        assert compute.value(DIGEST.format("noise")) == expected
        before = dump(compute)
        sidecar.varve("compact", "t")
        compute.rebuild()
        assert dump(compute) == before
        assert (
            sidecar.psql("t@loaded", "SELECT count(*), sum(abalance) FROM pgbench_accounts")
            == "200000|0"
        )
    assert sidecar.status("t")["own_bytes"] >= 4 * limit
    assert max(sizes) <= limit
    assert traffic(sidecar)["evictions"] > 0 and traffic(sidecar)["ranged_reads"] > 0


def test_a_cold_read_is_a_ranged_get_and_the_layer_follows(s3, cold):
    proxy, through_proxy = s3.proxy()
    sidecar = s3.sidecar(through_proxy)
    sidecar.varve("tenant", "load", "t")
    evicted = sidecar.files("layers/*.evicted")
    assert traffic(sidecar)["downloaded_bytes"] < sum(s3.objects("t").values()) / 3

    assert sidecar.compute("t").start().value(DIGEST.format("cold")) == cold
    assert traffic(sidecar)["ranged_reads"] > 0
    assert all(
        span for method, path, span in proxy.requests if method == "GET" and "/objects/" in path
    )
    wait_until(
        lambda: evicted and not any(path.exists() for path in evicted), "the layers are back"
    )


@pytest.mark.parametrize("fault", ["down", "stuck", "503"])
def test_while_the_bucket_is_away_only_evicted_reads_fail(s3, cold, fault):
    proxy, through_proxy = s3.proxy()
    sidecar = s3.sidecar(through_proxy, "remote.timeout=1s", "store.open_layer_size=1MB")
    sidecar.varve("tenant", "load", "t")
    local = sidecar.new_compute("local")
    wait_for_upload(local)

    proxy.fault = fault
    local.sql(NOISE.format("fresh", 4000), "SELECT varve.evict()")
    assert local.value("SELECT count(*) FROM fresh") == 4000
    with pytest.raises(grpc.RpcError) as failure:
        sidecar.relations(T)
    assert failure.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    upload = wait_until(
        lambda: (it := sidecar.status("local")["upload"])["problem"] and it, "it says so"
    )
    assert upload["lag_bytes"] > MB and upload["lag_seconds"] > 0.2
    assert "s3://varve" in sidecar.refused("sync", "local")

    proxy.mend()
    wait_for_upload(local)
    assert sidecar.compute("t").start().value(DIGEST.format("cold")) == cold
    assert sidecar.status("local")["upload"]["problem"] is None


def test_a_scan_of_evicted_pages_takes_few_calls_and_fails_with_the_bucket(s3, cold):
    proxy, through_proxy = s3.proxy()
    sidecar = s3.sidecar(through_proxy, "remote.timeout=1s", "disk_limit=16MB")
    sidecar.varve("tenant", "load", "t")
    with sidecar.compute("t").start().session() as session:
        pages = session.value("SELECT pg_relation_size('cold') / 8192")
        before = traffic(sidecar)["ranged_reads"]
        assert session.value("SELECT count(*) FROM cold") == 20000
        assert 0 < traffic(sidecar)["ranged_reads"] - before < pages / 8

        session.sql("SELECT varve.evict()")  # Pages that got hints would be held.
        proxy.fault = "down"
        with pytest.raises(psycopg2.Error, match="bucket .* does not answer"):
            session.sql("SELECT count(*) FROM cold")
        proxy.mend()
        assert session.value(DIGEST.format("cold")) == cold


def test_a_sidecar_with_tenants_starts_while_its_bucket_is_down(s3):
    proxy, through_proxy = s3.proxy()
    sidecar = s3.sidecar(through_proxy, "remote.timeout=1s")
    compute = started(sidecar)
    sidecar.varve("down")
    proxy.fault = "down"
    sidecar.up()
    compute.sql("CREATE TABLE t ()")
    proxy.mend()
    wait_for_upload(compute)


def test_refused_requests_and_lost_answers_are_tried_again(s3):
    proxy, through_proxy = s3.proxy()
    proxy.fault = "flaky"
    first = s3.sidecar(through_proxy)
    compute = started(first)
    compute.sql(NOISE.format("big", 30000))
    digest = compute.value(DIGEST.format("big"))
    compute.stop()
    first.varve("tenant", "unload", "t")
    assert any("partNumber=2" in path for _, path, _ in proxy.requests)
    second = s3.sidecar(through_proxy)
    second.varve("tenant", "load", "t")
    assert second.compute("t").start().value(DIGEST.format("big")) == digest


@pytest.mark.parametrize("harm", ["truncated", "altered"])
def test_a_damaged_object_is_never_used(s3, cold, harm):
    layers = {key: size for key, size in s3.objects("t").items() if "wal" not in key}
    key = max(layers, key=layers.get)
    good = s3.get(key)
    middle = len(good) * 3 // 4
    flipped = bytes(byte ^ 1 for byte in good[middle : middle + 20000])
    s3.put(key, good[:middle] + (b"" if harm == "truncated" else flipped + good[middle + 20000 :]))

    sidecar = s3.sidecar()
    sidecar.expect("is damaged")
    sidecar.varve("tenant", "load", "t")
    result = sidecar.varve("psql", "t", "--", "-c", DIGEST.format("cold"), check=False)
    assert result.returncode != 0 and "damaged" in result.stderr
    name = key.split("-", 2)[2]
    wait_until(lambda: key in sidecar.log(), "the log names the object")
    assert sidecar.files(f"layers/{name}") == []

    s3.put(key, good)
    assert sidecar.psql("t", DIGEST.format("cold")) == cold


def test_collection_frees_the_bucket_and_sweeps_orphans(bucket):
    sidecar = bucket.sidecar()
    compute = started(sidecar)
    compute.sql(NOISE.format("gone", 20000), NOISE.format("kept", 100))
    digest = compute.value(DIGEST.format("kept"))
    sidecar.varve("sync")
    before = sum(bucket.objects("t").values())
    orphans = [f"t/objects/00000001-{number}-orphan" for number in range(3)]
    later_owners = "t/objects/00000009-0-layer"
    for key in *orphans, later_owners:
        bucket.put(key, b"x")

    compute.sql("DROP TABLE gone", "SELECT pg_switch_wal()")
    sidecar.varve("tenant", "set", "t", "retention=0s")
    sidecar.varve("gc", "t")
    after = bucket.objects("t")
    assert sum(after.values()) < before / 2
    assert later_owners in after and not set(orphans) & set(after)

    compute.kill()
    lose(sidecar)
    heir = bucket.sidecar()
    heir.varve("tenant", "load", "t", "--take-over")
    assert heir.psql("t", DIGEST.format("kept")) == digest


def test_a_listing_is_followed_past_its_first_page(s3):
    sidecar = s3.sidecar()
    sidecar.init("t")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: s3.put(f"t/objects/00000001-{n}-orphan", b""), range(1050)))
    sidecar.varve("gc", "t")
    assert not [key for key in s3.objects("t") if "orphan" in key]


def test_deleting_a_tenant_empties_the_bucket_and_frees_the_name(bucket):
    first, second = bucket.sidecar(), bucket.sidecar()
    first.init("t")
    first.varve("sync", "t")
    assert "already exists in" in second.refused("init", "t")
    first.varve("tenant", "delete", "t", "--yes")
    assert bucket.objects("t") == {}
    assert "has no tenant" in second.refused("tenant", "load", "t", "--take-over")
    second.init("t")
    assert second.psql("t", "SELECT 1") == "1"


def test_a_store_gains_a_bucket_and_cannot_do_without_it_once_evicted(directory, compute):
    compute.sidecar.expect("only in its bucket")
    compute.sql("CREATE TABLE t AS SELECT 7 AS n")
    sidecar = compute.sidecar
    assert "no bucket" in sidecar.refused("sync", "t")
    sidecar.varve("down")
    sidecar.varve("up", "-o", directory.options[1])
    compute.stop()
    sidecar.varve("tenant", "unload", "t")
    sidecar.varve("tenant", "load", "t")
    sidecar.varve("down")
    sidecar.up()
    assert "only in its bucket" in sidecar.refused("start", "t")
    sidecar.varve("down")
    sidecar.varve("up", "-o", directory.options[1])
    assert compute.start().value("SELECT n FROM t") == 7


def test_a_clean_stop_uploads_the_last_wal(directory):
    first = directory.sidecar("remote.lag=1h")
    compute = started(first)
    compute.sql("CREATE TABLE t AS SELECT 7 AS n")
    assert uploaded_lsn(first, "t") < lsn_of(compute)
    compute.kill()
    first.varve("down")
    second = directory.sidecar()
    second.varve("tenant", "load", "t", "--take-over")
    assert second.psql("t", "SELECT n FROM t") == "7"


@pytest.mark.parametrize("channel", ["on", "off"])
def test_a_clean_stop_acknowledges_no_commit_that_it_does_not_upload(directory, channel):
    first = directory.sidecar("remote.lag=1h")
    compute = started(first)
    compute.restart(varve__shared_memory=channel)
    compute.sql("CREATE TABLE t (n int)")
    acknowledged = []

    def write():
        with contextlib.suppress(psycopg2.Error), compute.session() as session:
            while True:
                acknowledged.append(session.sql("INSERT INTO t VALUES (1)"))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        wait_until(lambda: len(acknowledged) > 100, "commits are being made")
        first.varve("down")
    finally:
        compute.kill()
        writer.join()
    second = directory.sidecar()
    second.varve("tenant", "load", "t", "--take-over")
    assert int(second.psql("t", "SELECT count(*) FROM t")) >= len(acknowledged)


def test_a_bad_bucket_is_reported_at_the_start(s3):
    proxy, through_proxy = s3.proxy()
    for option, fault, said in [
        ("remote.url=s3://missing/x", None, "does not exist"),
        ("remote.url=gs://varve", None, "not the URL of a bucket"),
        ("remote.url=file:///missing/bucket", None, "/missing/bucket"),
        ("remote.endpoint=127.0.0.1", None, "neither https:// nor http://"),
        (through_proxy, "unconditional", "does not honour conditional writes"),
        (through_proxy, "down", "s3://varve"),
    ]:
        proxy.fault = fault
        with unstarted(s3, option, "remote.timeout=1s") as sidecar:
            assert said in refusal(sidecar)
    assert s3.sizes() == {}
