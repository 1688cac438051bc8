"""Tenants share a sidecar: limits, quotas, the memory budget, and what shows their work."""

import concurrent.futures
import json
import shutil
import urllib.request

import psycopg2
import pytest

from harness import Sidecar, children, run, wait_until
from plain import free_port, load_pgbench, under_pgbench

SUM = "SELECT count(filler), sum(aid) FROM pgbench_accounts"
NOISE = "INSERT INTO noise SELECT sha512(int8send(g)) FROM generate_series(1::int8, 50000) g"


def loaded(sidecar, tenant="t"):
    compute = sidecar.new_compute(tenant)
    load_pgbench(compute)
    sidecar.flush(tenant)
    compute.sql("SELECT varve.evict()")
    return compute


def test_limits_are_checked_and_kept(sidecar):
    sidecar.init("t")
    sidecar.varve(
        "tenant", "set", "t", "weight=3", "max_iops=5000", "max_bandwidth=100 MB/s", "quota=1.5GB"
    )
    for bad, said in [
        ("weight=0", "from 1 to 1000"),
        ("weight=x", "whole number"),
        ("max_iops=1", "at least 10"),
        ("quota=-1", "not a size"),
    ]:
        assert said in sidecar.refused("tenant", "set", "t", "max_bandwidth=none", bad)
    sidecar.varve("down")
    sidecar.up()
    (found,) = sidecar.json("tenant", "list")
    limits = [found[name] for name in ("weight", "max_iops", "max_bandwidth", "quota_bytes")]
    assert limits == [3, 5000, 100 << 20, 3 << 29]
    assert "weight 3, 5000 IOPS, 100 MB/s" in sidecar.varve("tenant", "list").stdout


def test_a_limit_holds_up_only_its_tenant_until_it_is_lifted(sidecar):
    slow, other = loaded(sidecar, "slow"), loaded(sidecar, "other")
    with slow.session() as session:
        session.sql("SELECT * FROM pgbench_accounts LIMIT 1")
        sidecar.varve("tenant", "set", "slow", "max_iops=10", "max_bandwidth=256kB")
        scan = session.connection.cursor()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            # At that rate, it would take many times as long as all the rest.
            scanning = pool.submit(
                scan.execute,
                "SET enable_seqscan = off; SELECT sum(abalance) FROM generate_series(1, 1600) g, "
                "LATERAL (SELECT * FROM pgbench_accounts WHERE aid = g * 7919 % 1600 * 61 + 1 "
                "LIMIT 1) a",
            )
            try:
                assert other.sql(SUM) == [(100000, 5000050000)]
                wait_until(lambda: queued_us(sidecar, "slow") > 500_000, "its reads have queued")
                assert not scanning.done()
            finally:
                sidecar.varve("tenant", "set", "slow", "max_iops=0", "max_bandwidth=0")
            scanning.result()
        assert scan.fetchall() == [(0,)]


def queued_us(sidecar, tenant):
    return (
        next(each for each in sidecar.activity().tenants if each.tenant == tenant).phase_us[0].sum
    )


def is_at_quota(compute):
    try:
        compute.sql("BEGIN; CREATE TABLE probe AS SELECT generate_series(1, 10000); ROLLBACK")
    except psycopg2.errors.DiskFull as error:
        return "quota" in str(error)
    return False


def test_at_the_quota_tables_stop_growing_and_reads_and_deletion_go_on(compute):
    sidecar = compute.sidecar
    compute.sql("CREATE TABLE noise (bytes bytea)", NOISE, NOISE, NOISE, NOISE, NOISE)
    sidecar.branch("t/old", "t")
    sidecar.varve("tenant", "set", "t", "quota=24MB")

    wait_until(lambda: is_at_quota(compute), "the server knows")
    assert "its quota is 24 MB" in sidecar.status("t")["problem"]
    assert compute.value("SELECT count(*) FROM noise") == 250000
    sidecar.varve("branch", "delete", "t/old")
    compute.sql("TRUNCATE noise", "SELECT pg_switch_wal()")
    sidecar.varve("tenant", "set", "t", "retention=0")
    sidecar.varve("gc", "t")
    wait_until(lambda: not is_at_quota(compute), "there is room again")
    assert sidecar.status("t")["problem"] is None


def test_far_beyond_the_quota_deletion_works_and_a_flood_of_wal_waits(compute):
    compute.sql("CREATE TABLE noise (bytes bytea)", *[NOISE] * 8)
    compute.sql(
        "CREATE TABLE indexed (n int, words text[], place point)",
        *(
            f"CREATE INDEX ON indexed USING {how}"
            for how in ("hash (n)", "brin (n)", "gin (words)", "spgist (place)")
        ),
    )
    compute.sidecar.varve("tenant", "set", "t", "quota=1MB")
    wait_until(lambda: is_at_quota(compute), "the server knows")
    compute.sql("TRUNCATE indexed", "DROP TABLE noise")
    flood = (
        "SELECT pg_logical_emit_message(true, '', repeat('x', 1000000)) FROM generate_series(1, 60)"
    )
    with concurrent.futures.ThreadPoolExecutor() as pool:
        commit = pool.submit(compute.sql, flood)
        try:
            wait_until(lambda: "its quota is 1 MB" in compute.log(), "the server says why")
            assert not commit.done()
        finally:
            compute.sidecar.varve("tenant", "set", "t", "quota=none")
        commit.result()


def test_a_slow_tenants_compaction_holds_up_no_other(sidecar):
    def debts():
        return {each.tenant: each.compaction_debt for each in sidecar.activity().tenants}

    def add_layer(compute, statement):
        compute.sql(statement)
        sidecar.flush(compute.ref)

    slow, other = loaded(sidecar, "slow"), loaded(sidecar, "other")
    sidecar.varve("compact", "slow")
    slow.sql("CREATE TABLE noise (bytes bytea)")
    for _ in range(3):
        add_layer(slow, NOISE)
    sidecar.varve("tenant", "set", "slow", "max_bandwidth=256kB")
    add_layer(slow, "DELETE FROM noise WHERE ctid = '(0,1)'")
    for _ in range(4):
        add_layer(other, "UPDATE pgbench_branches SET bbalance = bbalance + 1")
    wait_until(lambda: debts()["other"] < 4, "the other has been compacted")
    assert debts()["slow"] >= 4


def test_indexes_are_dropped_and_loaded_again_within_the_budget():
    with Sidecar("max_open_layers=2", "store.open_layer_size=1MB") as sidecar:
        compute = loaded(sidecar)
        compute.sql(
            "UPDATE pgbench_accounts SET abalance = 1 WHERE aid % 7 = 0", "SELECT varve.evict()"
        )
        assert compute.value("SELECT sum(abalance) FROM pgbench_accounts") == 14285
        assert sidecar.activity().open_layer_files <= 2 < sidecar.status("t")["layers"]
        sidecar.varve("tenant", "set", "t", "retention=0")
        sidecar.varve("gc", "t")
        compute.rebuild()
        assert compute.value("SELECT sum(abalance) FROM pgbench_accounts") == 14285
        found = sidecar.activity()
        assert 0 < found.tenants[0].index_misses < found.tenants[0].index_uses


def test_open_layers_are_flushed_to_stay_within_the_budget():
    with Sidecar("memory_limit=2MB") as sidecar:
        sidecar.init("t")
        compute = sidecar.compute("t").start()
        before = sidecar.status("t")["flushed_lsn"]
        compute.sql("CREATE TABLE noise (bytes bytea)", NOISE)
        wait_until(lambda: sidecar.status("t")["flushed_lsn"] != before, "it has been flushed")


def test_an_idle_tenant_loses_its_workers_and_then_its_branches():
    with Sidecar("idle_after=500ms") as sidecar:
        compute = loaded(sidecar)
        with compute.session() as session:
            session.sql(SUM)
            wait_until(lambda: not children(sidecar.pid()), "the workers have stopped")
            session.sql("UPDATE pgbench_branches SET bbalance = 5; SELECT varve.evict()")
            assert session.value("SELECT bbalance FROM pgbench_branches") == 5
        compute.stop()
        wait_until(lambda: sidecar.activity().open_layer_files == 0, "the branch is closed")
        sidecar.varve("status")
        assert sidecar.activity().tenants[0].open_branches == 0


@pytest.fixture(scope="module")
def watched():
    """Gives a sidecar that has served a scan, and its metrics."""
    port = free_port()
    options = f"metrics.listen=127.0.0.1:{port}", "log.format=json", "log.slow_read=0"
    with Sidecar(*options) as sidecar:
        sidecar.init("idle")
        compute = loaded(sidecar)
        compute.sql(SUM)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        yield compute, direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()


def test_metrics_count_by_tenant(watched):
    compute, text = watched
    values = {
        name: float(value)
        for name, value in (line.split() for line in text.splitlines() if line[0] != "#")
    }
    batches = values['varve_getpage_seconds_count{tenant="t"}']
    assert values['varve_getpage_seconds_bucket{tenant="t",le="+Inf"}'] == batches > 0
    parts = [
        values[f'varve_getpage_phase_seconds_sum{{tenant="t",phase="{phase}"}}']
        for phase in ("queue", "plan", "disk", "redo")
    ]
    assert sum(parts) == pytest.approx(values['varve_getpage_seconds_sum{tenant="t"}'], rel=0.1)
    assert values['varve_page_layers_count{tenant="t"}'] >= 1640
    assert values['varve_index_hits_total{tenant="t"}'] > 0
    for name in "foreground", "readahead", "background":
        assert values[f'varve_io_bytes_total{{tenant="t",class="{name}"}}'] > 0
    assert values['varve_io_bytes_total{tenant="idle",class="readahead"}'] == 0


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_promtool_finds_no_fault(watched):
    result = run("promtool", "check", "metrics", input=watched[1])
    assert result.stdout + result.stderr == ""


def test_top_shows_the_busy_tenant_first(watched):
    compute, _ = watched
    with under_pgbench(compute):
        first, second = wait_until(
            lambda: (found := compute.sidecar.json("top", "--interval=200ms"))[0][
                "pages_per_second"
            ]
            and found,
            "it has read",
        )
        lines = compute.sidecar.varve("top", "--interval=100ms").stdout.splitlines()
    assert (first["tenant"], second["tenant"], second["iops"]) == ("t", "idle", 0)
    assert first["iops"] > 0 and first["p99_us"] > 0
    assert lines[2].split()[:3] == ["TENANT", "PAGES/S", "P99"] and len(lines) == 5


def test_the_log_can_be_json_and_breaks_slow_reads_down(watched):
    lines = [json.loads(line) for line in watched[0].sidecar.log().splitlines()[:200]]
    slow = next(line for line in lines if line["message"] == "slow read")
    assert (slow["level"], slow["branch"]) == ("warning", "t/main")
    assert {"time", "pages", "queue_us", "plan_us", "disk_us", "redo_us"} <= set(slow)


def test_a_tenant_is_deleted_quietly_in_the_middle_of_a_flush():
    def is_flushing():
        return "varve flush" in run("ps", "-L", "-o", "comm=", "-p", sidecar.pid()).stdout

    fill = "INSERT INTO t SELECT sha512(random()::text::bytea) FROM generate_series(1, 3000)"
    with Sidecar("store.open_layer_size=2MB") as sidecar:
        compute = sidecar.new_compute()
        compute.sql("CREATE TABLE t (noise bytea)")
        sidecar.varve("tenant", "set", "t", "max_bandwidth=1MB")
        wait_until(lambda: is_flushing() or compute.sql(fill), "a flush has begun")
        sidecar.varve("tenant", "delete", "t", "--force")
        wait_until(lambda: not is_flushing(), "the flush has ended")
        assert sidecar.faults_in_log() == []
