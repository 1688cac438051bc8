"""A group of sidecars loses any one member, and no commit."""

import contextlib
import shutil

import grpc
import pytest

import varve_pb2 as pb
from groups import Group, Lan, Writer
from harness import paused, wait_until
from network import can_make_hosts

pytestmark = pytest.mark.skipif(not shutil.which("etcd"), reason="etcd is not on PATH")
needs_hosts = pytest.mark.skipif(not can_make_hosts(), reason="this user cannot make namespaces")
# So that the last commits are only on the members.
NO_UPLOADS = "remote.lag=1h"


def start(group, names="abc"):
    client = group.add(names).client()
    compute = client.new_compute()
    group.await_copies(min(len(group.members), 3))
    return client, compute


def start_with_sync_faults(group):
    for member in group.add("abc").members.values():
        member.preload_sync_faults()
    return start(group, "")


def test_a_lost_primary_loses_no_commit_branch_or_token():
    with Group(NO_UPLOADS) as group:
        client, compute = start(group)
        with Writer(compute.connect()) as writer:
            client.branch("t/dev", "t")
            client.branch("t/gone", "t")
            client.varve("branch", "delete", "t/gone")
            dev = client.compute("t/dev").start()
            dev.sql("CREATE TABLE own AS SELECT 7 AS id", "ALTER SYSTEM SET work_mem = '9MB'")
            dev.stop()
            guest = group.client("t/dev")
            replica = client.compute("t").start("--replica")
            before, lost = group.tenant(), group.primary()
            lost.lose()
            writer.await_commits()
        after = group.tenant()
        assert after["primary"] != lost.name and after["term"] > before["term"]
        wait_until(lambda: replica.value("SELECT count(*) FROM written") == len(writer.times), "it")
        assert [each["branch"] for each in client.json("branch", "list")] == ["main", "dev"]
        assert guest.psql("t/dev", "SELECT id FROM own", "SHOW work_mem") == "7\n9MB"

        lost.up()
        group.await_copies(3)
        client.varve("group", "switchover", "t", "--to", lost.name)
        compute.rebuild()
        writer.audit(compute)
        client.varve("verify")


def test_a_commit_outlives_its_server_and_the_primary_together():
    with Group(NO_UPLOADS) as group:
        client, compute = start(group)
        compute.sql("CREATE TABLE big AS SELECT id, md5(id::text) FROM generate_series(1, 4e5) id")
        compute.sql("SELECT pg_switch_wal()", "DELETE FROM big WHERE id % 2 = 0")
        lost = group.primary()
        compute.discard()
        lost.lose()
        assert compute.start().value("SELECT count(*) FROM big") == 200000


def test_a_new_primary_has_fetched_its_layers_ahead_and_soon_has_the_rest():
    with Group("store.open_layer_size=1MB") as group:
        client, compute = start(group, "ab")
        compute.sql("CREATE TABLE t AS SELECT id, md5(id::text) FROM generate_series(1, 1e5) id")
        compute.sql("SELECT varve.evict()")
        client.varve("compact", "t")
        (new,) = group.standbys()
        client.varve("group", "switchover", "t")
        assert not new.files("layers/*.evicted")
        assert compute.sql("SELECT varve.evict()", "SELECT count(*) FROM t") == [(100000,)]
        assert new.json("status")["bucket"]["ranged_reads"] == 0
        wait_until(lambda: not new.files("*/*.evicted"), "it has its WAL too")
        wait_until(lambda: not (new.home / "prefetched/t").exists(), "the stubs have gone")


def test_a_paused_primary_is_replaced_and_rejoins():
    with Group(NO_UPLOADS) as group:
        client, compute = start(group)
        with Writer(compute.connect()) as writer:
            old = group.primary()
            with paused(old.pid()):
                writer.await_commits()
                group.await_copies(2)
                assert group.primary() is not old
            group.await_copies(3)
            writer.await_commits()
        assert not (old.home / "tenants/t").exists()
        wait_until(
            lambda: list(old.home.glob("rescue/t-deposed/branches/*/wal/*")), "it is trimmed"
        )
        assert not list(old.home.glob("rescue/*/branches/*/layers"))
        compute.rebuild()
        writer.audit(compute)


def test_a_primary_outlasts_a_slow_write_but_makes_way_if_its_disk_hangs():
    with Group(NO_UPLOADS) as group:
        client, compute = start_with_sync_faults(group)
        before, primary = group.tenant(), group.primary()
        primary.expect("hang or fail on this member's disk")
        with Writer(compute.connect()) as writer:
            with primary.slow_syncs(3_800_000):  # Longer than a standby's patience.
                writer.await_commits(2)
            writer.await_commits()
            assert group.tenant() == before
            group.asker = group.standbys()[0]
            with primary.slow_syncs(3_600_000_000):
                writer.await_commits()
                assert group.primary() is not primary
            group.await_copies(3)
        compute.rebuild()
        writer.audit(compute)


def test_a_primary_does_not_make_way_for_its_tenants_own_limit():
    with Group(NO_UPLOADS) as group:
        client, compute = start(group)
        before = group.tenant()
        compute.sql("CHECKPOINT")
        client.varve("tenant", "set", "t", "max_bandwidth=256kB")
        compute.sql(
            "SELECT pg_logical_emit_message(true, '', string_agg(sha512(int8send(g)), ''))"
            " FROM generate_series(1, 30000) g"
        )
        client.varve("tenant", "set", "t", "max_bandwidth=0")
        assert group.tenant() == before


def test_a_primary_whose_writes_fail_makes_way():
    with Group(NO_UPLOADS) as group:
        client, compute = start_with_sync_faults(group)
        primary = group.primary()
        primary.expect("Input/output error", "hang or fail on this member's disk")
        with Writer(compute.connect()) as writer:
            with primary.failing_syncs():
                writer.await_commits()
                assert group.primary() is not primary
            group.await_copies(3)
        assert "hang or fail" in primary.log()
        compute.rebuild()
        writer.audit(compute)


def test_branches_that_commit_at_once_outlive_a_standbys_pause_and_then_the_primary():
    with Group(NO_UPLOADS) as group, contextlib.ExitStack() as running:
        client, first = start(group)
        computes = [first]
        for name in "t/second", "t/third":
            client.branch(name, "t")
            computes.append(client.compute(name).start())
        # A commit sends a small offer by itself, and leaves a large one to another thread.
        writers = [
            running.enter_context(Writer(compute.connect(), padding_bytes))
            for compute, padding_bytes in zip(computes, (0, 50_000, 200_000))
        ]
        with paused(group.standbys()[0].pid()):
            for writer in writers:
                writer.await_commits()
        group.await_copies(3)
        group.primary().lose()
        for writer in writers:
            writer.await_commits()
        running.close()
        for compute, writer in zip(computes, writers):
            compute.rebuild()
            writer.audit(compute)


@needs_hosts
def test_a_primary_that_is_cut_off_acknowledges_nothing():
    with Group(NO_UPLOADS, network=Lan) as group:
        client, compute = start(group)
        with Writer(compute.connect()) as writer:
            old = group.primary()
            with group.network.isolate(old.name):
                old.refused("branch", "create", "t/stray", "--from", "t")
                writer.await_commits()
            group.await_copies(3)
        assert group.primary() is not old
        assert [each["branch"] for each in old.json("branch", "list")] == ["main"]
        compute.rebuild()
        writer.audit(compute)


def test_with_one_copy_nothing_is_acknowledged():
    with Group() as group:
        client, compute = start(group)
        with Writer(compute.connect()) as writer:
            first, second = group.standbys()
            first.lose()
            writer.await_commits()
            group.await_copies(2)
            second.kill()
            wait_until(lambda: "one copy" in (group.tenant()["problem"] or ""), "it is noticed")
            count = len(writer.times)
            assert "cannot change" in client.refused("branch", "create", "t/dev", "--from", "t")
            assert "no second member" in client.refused("token", "create", "--admin")
            assert len(writer.times) == count
            assert compute.value("SELECT count(*) FROM written") == count
            first.up()
            writer.await_commits()
        group.primary().lose()
        second.up()
        compute.rebuild()
        writer.audit(compute)


def test_commits_and_branches_go_on_without_etcd():
    with Group() as group:
        client, compute = start(group)
        term = group.tenant()["term"]
        client.branch("t/shared", "t")
        client.varve("token", "create", "t/shared")
        with Writer(compute.connect()) as writer:
            with group.etcd.down():
                wait_until(lambda: client.json("group", "status")["etcd_problem"], "it is noticed")
                writer.await_commits(700)  # For longer than any member's patience.
                client.branch("t/dev", "t")
                assert "etcd does not answer" in client.refused("group", "switchover", "t")
                # Its token would outlive it.
                assert "etcd does not answer" in client.refused("branch", "delete", "t/shared")
            assert group.tenant()["term"] == term

            with group.etcd.down():
                shutil.rmtree(group.root / "etcd/data")
            wait_until(lambda: group.is_seen_whole_by(client), "they have joined anew")
            writer.await_commits()
            group.await_copies(3)
        group.primary().lose()
        compute.rebuild()
        writer.audit(compute)


def test_a_change_that_failed_is_not_made_by_a_later_failover():
    with Group(NO_UPLOADS) as group:
        client, _ = start(group)
        client.branch("t/dev", "t")
        first, second = group.standbys()
        with paused(first.pid()), paused(second.pid()):
            assert "cannot change" in group.primary().refused("branch", "protect", "t/dev")
        wait_until(lambda: client.varve("start", "t/dev", check=False).returncode == 0, "it starts")
        client.varve("stop", "t/dev")
        group.await_copies(3)
        group.primary().lose()
        client.varve("branch", "delete", "t/dev")


def test_a_missing_bucket_is_not_taken_for_a_deletion():
    with Group(NO_UPLOADS) as group:
        client, compute = start(group)
        compute.sql("CREATE TABLE t AS SELECT 1 AS id")
        compute.discard()
        (group.root / "bucket/t").rename(group.root / "elsewhere")
        group.primary().lose()
        wait_until(lambda: "lacks its root" in (group.tenant()["problem"] or ""), "it says so")
        assert "no primary" in client.json("tenant", "list")[0]["problem"]
        (group.root / "elsewhere").rename(group.root / "bucket/t")
        group.await_copies(2)
        assert compute.start().value("TABLE t") == 1


def test_a_server_is_not_superseded_while_it_looks_for_the_new_primary():
    with Group(NO_UPLOADS) as group:
        _, compute = start(group)
        with Writer(compute.connect()) as writer:
            standby = group.standbys()[0]
            claim = pb.ClaimRequest(branch=pb.Branch(tenant="t"), token="another")
            with paused(group.primary().pid()):
                with pytest.raises(grpc.RpcError, match="already has a primary"):
                    standby.rpc("Claim", [claim], pb.ClaimResponse)
                assert compute.value("SELECT count(*) > 0 FROM varve.as_of(NULL::written, 'now')")
                writer.await_commits()


def test_all_members_restart_together():
    with Group(NO_UPLOADS) as group:
        client, compute = start(group, "ab")
        with Writer(compute.connect()) as writer:
            primary, (standby,) = group.primary(), group.standbys()
            primary.kill()
            standby.lose()
            primary.up()
            standby.up()
            writer.await_commits()
            assert group.primary() is primary  # It had the only copy.
            for member in primary, standby:
                member.kill()
            for member in primary, standby:
                member.up()
            writer.await_commits()
        compute.rebuild()
        writer.audit(compute)
