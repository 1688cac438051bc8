"""Tenants pass between sidecars through the bucket, by agreement or after a loss."""

import concurrent.futures
import contextlib
import itertools
import os
import re
import shutil
import threading

import grpc
import pytest

import varve_pb2 as pb
from buckets import lose, move, uploaded_lsn, wait_for_upload
from harness import PG_MAJOR, children, kill, paused, run, wait_until
from plain import (
    Plain,
    assert_balanced,
    caught_up,
    dump,
    load_pgbench,
    lsn_of,
    under_pgbench,
    wait_for_more,
)

# Nothing is uploaded after a branch's first start, unless it is asked for.
NO_UPLOADS = "remote.lag=1h"
LAYER = re.compile(r"\.(delta|image)\b")
NUMBERS = "SELECT string_agg(n::text, ',' ORDER BY n) FROM numbers"


def started(sidecar, **settings):
    """Its socket, like its directory, outlasts the sidecar's."""
    sidecar.init("t")
    compute = sidecar.compute("t").start(unix_socket_directories=sidecar.root, **settings)
    compute.sql("CREATE EXTENSION varve", "CREATE TABLE numbers AS SELECT 1 AS n")
    sidecar.varve("sync")
    return compute


def add(server, number):
    server.sql(f"INSERT INTO numbers VALUES ({number})")


def heir_of(bucket, *options, tenant="t"):
    heir = bucket.sidecar(*options)
    heir.varve("tenant", "load", tenant, "--take-over")
    return heir


def numbers_in_a_new_directory(compute):
    compute.rebuild()
    return compute.value(NUMBERS)


@contextlib.contextmanager
def counting(compute):
    """Commits 2, 3, ... meanwhile, and gives those that have been acknowledged."""
    acknowledged, done = [1], threading.Event()

    def count(session):
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count(2)):
            add(session, number)
            acknowledged.append(number)

    with compute.session() as session, concurrent.futures.ThreadPoolExecutor() as pool:
        counter = pool.submit(count, session)
        try:
            yield acknowledged
        except BaseException:
            compute.kill()
            raise
        finally:
            done.set()
        counter.result()


def test_after_a_sync_a_new_sidecar_has_every_branch_and_past_point(s3):
    first = s3.sidecar("store.open_layer_size=1MB")
    main = started(first)
    load_pgbench(main)
    moments = {}

    def note(compute, point):
        with under_pgbench(compute):
            wait_for_more(compute)
        moments[f"{compute.ref}@{point}"] = dump(compute)
        compute.sql(
            f"SELECT pg_create_restore_point('{point}')",
            "CREATE TABLE flushed (); DROP TABLE flushed",
        )

    note(main, "early")
    first.branch("t/child", "t")
    first.branch("t/unused", "t@early")
    first.varve("branch", "protect", "t/unused")
    child = first.compute("t/child").start()
    note(child, "forked")
    first.varve("compact", "t")
    note(main, "late")
    moments.update({"t": dump(main), "t/child": dump(child), "t/unused": moments["t@early"]})
    branches = first.json("branch", "list")
    first.varve("sync", "t")
    assert all(each["upload"]["lsn"] for each in first.json("status")["branches"])
    main.kill()
    child.kill()
    lose(first)

    second = s3.sidecar()
    assert "--take-over" in second.refused("tenant", "load", "t")
    second.varve("tenant", "load", "t", "--take-over")
    assert second.json("branch", "list") == branches
    for number, (moment, expected) in enumerate(moments.items()):
        second.branch(f"t/copy{number}", moment)
        copy = second.compute(f"t/copy{number}").start()
        assert dump(copy) == expected, moment
        copy.kill()


@pytest.mark.parametrize("shared_memory", ["on", "off"])
def test_a_compute_outlives_its_sidecar_and_loses_no_commit(s3, shared_memory):
    first = s3.sidecar()
    compute = started(first, varve__shared_memory=shared_memory)
    load_pgbench(compute, 2)
    with counting(compute) as acknowledged, under_pgbench(compute):
        wait_for_upload(compute)
        wait_for_more(compute)
        lose(first)
        move(compute, heir_of(s3))
        wait_for_more(compute, 300)
    assert numbers_in_a_new_directory(compute) == ",".join(map(str, acknowledged))
    assert_balanced(compute)


def test_a_new_sidecar_in_the_same_place_needs_no_new_setting(directory):
    sidecar = directory.sidecar(NO_UPLOADS)
    compute = started(sidecar)
    add(compute, 2)
    lose(sidecar)
    sidecar.up()
    wait_until(lambda: "does not serve" in compute.log(), "the server waits for its tenant")
    sidecar.varve("tenant", "load", "t", "--take-over")
    compute.sql("SELECT varve.evict()")
    assert numbers_in_a_new_directory(compute) == "1,2"


def test_an_idle_compute_keeps_and_resends_what_the_bucket_lacks(directory):
    first = directory.sidecar(NO_UPLOADS)
    compute = started(first, max_wal_size="32MB", min_wal_size="32MB")
    oldest = (
        compute.pgdata / "pg_wal" / compute.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
    )
    for number in 2, 3, 4, 5:
        add(compute, number)
        compute.sql("SELECT pg_switch_wal()", "CHECKPOINT")
    acknowledged = lsn_of(compute)
    assert uploaded_lsn(first, "t") < acknowledged
    lose(first)
    second = heir_of(directory)
    move(compute, second)
    wait_until(lambda: uploaded_lsn(second, "t") >= acknowledged, "the bucket has it after all")
    wait_until(lambda: compute.sql("CHECKPOINT") or not oldest.exists(), "the old WAL has gone")
    assert numbers_in_a_new_directory(compute) == "1,2,3,4,5"


@pytest.mark.parametrize("end", ["stays up", "is stopped", "is killed"])
def test_an_epoch_that_never_reached_the_bucket_goes_on(directory, end):
    first = directory.sidecar(NO_UPLOADS)
    compute = started(first)
    add(compute, 2)
    compute.restart()
    add(compute, 3)
    compute.sql("SELECT pg_switch_wal()", "CHECKPOINT")
    add(compute, 4)
    if end == "is stopped":
        compute.stop()
    lose(first)
    second = heir_of(directory)
    if end == "stays up":
        move(compute, second)
    else:
        compute.kill()
        compute.sidecar = second
        compute.start()
    add(compute, 5)
    assert numbers_in_a_new_directory(compute) == "1,2,3,4,5"


def test_a_compute_that_comes_too_late_is_superseded(directory):
    first = directory.sidecar(NO_UPLOADS)
    late = started(first)
    late.restart()
    add(late, 2)
    lose(first)
    second = heir_of(directory)
    fresh = second.compute("t").start()
    add(fresh, 3)
    move(late, second)
    wait_until(lambda: late.pid() is None, "the old server has stopped")
    assert "taken over" in late.log()
    assert numbers_in_a_new_directory(fresh) == "1,3"


def test_a_tenant_is_unloaded_and_loaded_under_a_running_compute(s3):
    first, second = s3.sidecar(), s3.sidecar()
    compute = started(first)
    load_pgbench(compute)
    replica = first.compute("t").start("--replica")
    with counting(compute) as acknowledged, under_pgbench(compute):
        for giver, taker in (first, second), (second, first), (first, first):
            said = "already exists" if giver is taker else "has not unloaded it"
            assert said in taker.refused("tenant", "load", "t")
            giver.varve("tenant", "unload", "t")
            assert list((giver.home / "tenants").iterdir()) == []
            taker.varve("tenant", "load", "t")
            for server in compute, replica:
                move(server, taker)
            wait_for_more(compute)
    expected = ",".join(map(str, acknowledged))
    wait_until(lambda: replica.value(NUMBERS) == expected, "the replica has followed")
    assert first.status("t")["upload"]["generation"] == 4
    assert numbers_in_a_new_directory(compute) == expected
    assert_balanced(compute)


def test_an_unload_that_fails_leaves_the_tenant_in_service(s3):
    proxy, through_proxy = s3.proxy()
    sidecar = s3.sidecar(through_proxy, "remote.timeout=1s")
    compute = started(sidecar)
    proxy.fault = "503"
    assert "503" in sidecar.refused("tenant", "unload", "t")
    assert "503" in sidecar.refused("tenant", "delete", "t", "--force", "--yes")
    add(compute, 2)
    proxy.mend()
    wait_for_upload(compute)


def test_after_an_unload_that_got_no_answer_only_one_sidecar_serves(s3):
    proxy, through_proxy = s3.proxy()
    first = s3.sidecar(through_proxy, "remote.timeout=1s", NO_UPLOADS)
    compute = started(first)
    compute.stop()
    first.varve("compact", "t")  # So that nothing is left to change in the background.
    first.varve("sync")

    def once_it_is_unloading(method, path):
        # With nothing new to publish, the first write of the root is the one that unloads.
        if method == "PUT" and path.endswith("/root"):
            proxy.picks = lambda method, path: True
        return proxy.picks is not once_it_is_unloading

    proxy.picks, proxy.fault = once_it_is_unloading, "deaf"
    assert "does not answer" in first.refused("tenant", "unload", "t")
    first.varve("down")
    first.up()
    assert "does not serve" in first.refused("start", "t")
    proxy.mend()
    wait_until(lambda: first.varve("sync", check=False).returncode == 0, "it is ours again")
    assert "has not unloaded it" in s3.sidecar().refused("tenant", "load", "t")
    assert compute.start().value(NUMBERS) == "1"


def test_new_branches_and_wal_do_not_wait_for_layers(s3):
    proxy, through_proxy = s3.proxy()
    first = s3.sidecar(through_proxy, "store.open_layer_size=1MB", "remote.timeout=1min")
    main = started(first)
    proxy.picks, proxy.fault = lambda method, path: method == "PUT" and LAYER.search(path), "stuck"
    # A smaller layer takes no longer than WAL does, and so goes up with it.
    proxy.least_bytes = (64 << 10) + 1
    load_pgbench(main)
    first.kill()
    first.up()
    add(main, 2)
    first.branch("t/child", "t")
    child = first.compute("t/child").start()
    add(child, 3)
    for compute in main, child:
        wait_for_upload(compute)
        compute.kill()
    assert proxy.was_stuck
    lose(first)
    second = heir_of(s3)
    assert second.psql("t", NUMBERS, "SELECT count(*) FROM pgbench_accounts") == "1,2\n100000"
    assert second.psql("t/child", NUMBERS) == "1,2,3"


def test_an_attach_waits_for_the_first_upload_which_nobody_can_take_over(s3):
    proxy, through_proxy = s3.proxy()
    first = s3.sidecar(through_proxy, "remote.timeout=1min")
    server = Plain(first).initdb().start(shared_preload_libraries="varve")
    server.sql("CREATE EXTENSION varve")
    proxy.picks, proxy.fault = lambda method, path: method == "PUT" and LAYER.search(path), "stuck"
    with server.session() as session, concurrent.futures.ThreadPoolExecutor() as pool:
        attach = pool.submit(session.sql, "SELECT varve.attach('t', confirm => true)")
        try:
            wait_until(lambda: "epoch" in first.log(), "the copy has ended")
            assert "first upload" in s3.sidecar().refused("tenant", "load", "t", "--take-over")
            assert not attach.done() and not (server.pgdata / "varve/claim").exists()
        finally:
            proxy.mend()
        attach.result()
    assert uploaded_lsn(first, "t") > 0


def test_a_directory_that_was_superseded_stays_so_after_a_loss(directory):
    first = directory.sidecar(NO_UPLOADS)
    old = started(first)
    old.stop()
    new = first.compute("t").start(unix_socket_directories=first.root)
    add(new, 2)
    lose(first)
    old.sidecar = second = heir_of(directory)
    assert "taken over" in second.refused(*old.start_command())
    move(new, second)
    add(new, 3)
    assert numbers_in_a_new_directory(new) == "1,2,3"


def test_a_crash_restart_waits_for_its_tenant_and_follows_it(directory):
    first = directory.sidecar(NO_UPLOADS)
    compute = started(first)
    add(compute, 2)
    lose(first)
    kill(*children(compute.pid()))
    wait_until(lambda: "waiting for" in compute.log().partition("reinitializing")[2], "it waits")
    second = directory.sidecar()
    move(compute, second)
    wait_until(lambda: f'changed to "{second.socket}"' in compute.log(), "it has taken the setting")
    second.varve("tenant", "load", "t", "--take-over")
    wait_until(compute.accepts_connections, "it has restarted")
    assert numbers_in_a_new_directory(compute) == "1,2"


def test_a_commit_waits_for_a_branch_that_needs_the_bucket_to_open(s3):
    proxy, through_proxy = s3.proxy()
    sidecar = s3.sidecar(through_proxy, "remote.timeout=1s")
    compute = started(sidecar)
    with compute.session() as session, concurrent.futures.ThreadPoolExecutor() as pool:
        session.sql("BEGIN; INSERT INTO numbers VALUES (2)")
        with paused(*children(compute.pid())):  # Or it would open the branch at once.
            sidecar.varve("tenant", "unload", "t")
            sidecar.varve("tenant", "load", "t")
            proxy.fault = "503"
        try:
            commit = pool.submit(session.sql, "COMMIT")
            wait_until(lambda: "store WAL: the bucket" in compute.log(), "the commit waits")
        finally:
            proxy.mend()
        commit.result()
    assert numbers_in_a_new_directory(compute) == "1,2"


def test_a_former_owner_stops_and_keeps_its_last_wal(s3):
    proxy, through_proxy = s3.proxy()
    first = s3.sidecar(through_proxy, "remote.timeout=1s")
    old = started(first)
    replica = first.compute("t").start("--replica")
    proxy.fault = "down"
    add(old, 2)
    xid = old.value("SELECT xmin::text FROM numbers WHERE n = 2")
    lsn = old.value("SELECT pg_current_wal_flush_lsn()::text")
    first.varve("tenant", "set", "t", "retention=0s")
    assert "Nothing was freed" in first.varve("gc", "t").stderr

    second = heir_of(s3)
    new = second.compute("t").start()
    add(new, 3)
    second.varve("sync")
    objects = s3.objects("t")
    proxy.requests.clear()
    proxy.mend()
    wait_until(lambda: first.json("tenant", "list") == [], "the first sidecar has found out")
    wait_until(lambda: "does not serve" in old.log(), "its server waits")
    assert not [
        path for method, path, _ in proxy.requests if method == "DELETE" or "delete" in path
    ]
    assert {key for key in objects if "/00000001-" in key} <= set(s3.objects("t"))
    move(replica, second)
    wait_until(lambda: replica.pid() is None, "the replica of the lost WAL has stopped")
    assert numbers_in_a_new_directory(new) == "1,3"

    (rescue,) = (first.home / "rescue").iterdir()
    segment = min((rescue / "wal/main").iterdir())
    assert "COMMIT" in run("pg_waldump", "-x", xid, "-e", lsn, segment).stdout
    old.kill()
    first.varve("down")
    shutil.move(rescue / "tenant", first.home / "tenants/rescued")
    first.up()
    assert first.psql("rescued", NUMBERS) == "1,2"


def test_of_sidecars_that_claim_one_tenant_one_is_left_with_all_of_it(bucket):
    sidecars = [bucket.sidecar() for _ in range(3)]
    compute = started(sidecars[0])
    point = compute.value("SELECT pg_current_wal_flush_lsn()::text")
    add(compute, 2)
    compute.stop()
    sidecars[0].varve("tenant", "unload", "t")

    def owners():
        return [each for each in sidecars if each.json("tenant", "list")]

    def race(rivals, *flags):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            results = pool.map(
                lambda each: each.varve("tenant", "load", "t", *flags, check=False), rivals
            )
            return sum(result.returncode == 0 for result in results)

    for _ in range(3):
        assert race(sidecars) == 1
        (owner,) = owners()
        assert race([each for each in sidecars if each is not owner], "--take-over") >= 1
        for each in sidecars:
            each.varve("sync", "t", check=False)
        wait_until(lambda: len(owners()) == 1, "the others have given up")
        owners()[0].varve("tenant", "unload", "t")
    sidecars[1].varve("tenant", "load", "t")
    assert sidecars[1].psql("t", NUMBERS) == "1,2"
    assert sidecars[1].psql(f"t@{point}", NUMBERS) == "1"


def test_a_followed_server_keeps_its_wal_for_the_next_sidecar(directory):
    first = directory.sidecar(NO_UPLOADS)
    source = Plain(first).initdb().start(max_wal_size="32MB", min_wal_size="32MB")
    source.sql("CREATE TABLE numbers AS SELECT 1 AS n")
    first.varve("follow", "f", source.url)
    first.varve("sync")
    for number in 2, 3, 4:
        add(source, number)
        source.sql("SELECT pg_switch_wal()")
        caught_up(source, "f")
        source.sql("CHECKPOINT")
    lose(first)
    source.sidecar = heir_of(directory, NO_UPLOADS, tenant="f")
    add(source, 5)
    caught_up(source, "f")
    source.sidecar.branch("f/now", "f")
    assert source.sidecar.psql("f/now", NUMBERS) == "1,2,3,4,5"
    source.stop()  # It does not wait for the upload.


def test_an_attached_server_moves_too(directory):
    first = directory.sidecar(NO_UPLOADS)
    server = Plain(first).initdb().start(shared_preload_libraries="varve")
    server.sql("CREATE EXTENSION varve", "CREATE TABLE numbers AS SELECT 1 AS n")
    server.sql("SELECT varve.attach('t', confirm => true)")
    add(server, 2)
    lose(first)
    second = heir_of(directory)
    move(server, second)
    add(server, 3)
    second.branch("t/now", "t")
    assert second.psql("t/now", NUMBERS) == "1,2,3"


def test_a_load_checks_this_hosts_postgres(directory):
    first = directory.sidecar()
    first.init("t")
    first.varve("tenant", "unload", "t")
    request = pb.LoadTenantRequest(tenant="t", pg_bindir="/elsewhere", pg_major=PG_MAJOR + 1)
    with pytest.raises(grpc.RpcError, match=f"needs PostgreSQL {PG_MAJOR}"):
        first.rpc("LoadTenant", [request], pb.Done)
    request.pg_major = PG_MAJOR
    first.rpc("LoadTenant", [request], pb.Done)
    first.varve("tenant", "unload", "t")
    assert "--pg-config" in first.refused("tenant", "load", "t")
    first.varve("tenant", "load", "t", "--pg-config", os.environ["PG_CONFIG"])
    assert first.psql("t", "SELECT 1") == "1"
