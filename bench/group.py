"""A group of three, each on a host of its own: pauses, and the price of a commit."""

import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from measure import ROUNDS, Figures, compare, compare_rounds, report

from groups import Group, Lan, Member, Service, Writer
from harness import Compute, Sidecar, paused, run

ETCD_OUTAGE_SECONDS = 60
COMMITS = 2000
SYNC_DELAYS_US = 250, 500, 1000
SERVER = {"shared_buffers": "128MB", "varve.cache_size": "1GB"}


def loaded(sidecar: Sidecar) -> Compute:
    compute = sidecar.new_compute(**SERVER)
    run("pgbench", "-i", "-s", "10", compute.url)
    return compute


def longest_pause(writer: Writer, fault: Callable[[], object]) -> float:
    writer.await_commits(200)
    first = len(writer.times) - 1
    fault()
    writer.await_commits(50)
    times = writer.times[first:]
    return max(later - earlier for earlier, later in zip(times, times[1:]))


def failover() -> None:
    """The longest that one client's commits pause, with 150 MB of data."""
    with Group(network=Lan) as group:
        client = group.add("abc").client()
        compute = loaded(client)

        def lose(member: Member) -> None:
            member.lose()
            writer.await_commits()
            member.up()

        def stop(member: Member) -> None:
            with paused(member.pid()):
                writer.await_commits()

        def isolate(member: Member) -> None:
            with group.network.isolate(member.name):
                writer.await_commits()

        def do_without_etcd() -> None:
            with group.etcd.down():
                time.sleep(ETCD_OUTAGE_SECONDS)

        faults: dict[str, Callable[[], object]] = {
            "no fault": lambda: time.sleep(5),
            "kill -9 of the primary, with its disk": lambda: lose(group.primary()),
            "SIGSTOP of the primary": lambda: stop(group.primary()),
            "the primary is cut off": lambda: isolate(group.primary()),
            "kill -9 of a standby, with its disk": lambda: lose(group.standbys()[0]),
            "a switchover": lambda: client.varve("group", "switchover", "t"),
        }
        with Writer(compute.connect()) as writer:
            for name, fault in faults.items():
                pauses = []
                for _ in range(ROUNDS):
                    group.await_copies(3)
                    pauses.append(longest_pause(writer, fault))
                report(f"{name}, the worst of {ROUNDS}", max(pauses), "s")
            report("etcd is down for a minute", longest_pause(writer, do_without_etcd), "s")
        compute.rebuild()
        writer.audit(compute)


def sync_time(sidecar: Sidecar) -> float:
    """Of an overwrite, as the WAL log's are."""
    path = sidecar.root / "sync"
    path.write_bytes(bytes(512 * COMMITS))
    job = "--name=sync --rw=write --bs=512 --direct=1 --fdatasync=1 --overwrite=1".split()
    took = re.search(r"run=(\d+)", run(*sidecar.wrapper, "fio", *job, f"--filename={path}").stdout)
    assert took
    return int(took[1]) * 1000 / COMMITS


def slowest_sync(group: Group) -> float:
    """While they all sync."""
    with ThreadPoolExecutor(len(group.members)) as pool:
        return max(pool.map(sync_time, group.members.values()))


def commit_time(compute: Compute, script: Path) -> float:
    """Less that of the same transaction when it does not wait."""

    def latency(wait: str) -> float:
        environment = {**os.environ, "PGOPTIONS": f"-c synchronous_commit={wait}"}
        said = run("pgbench", "-n", "-f", script, "-t", COMMITS, compute.url, env=environment)
        found = re.search(r"tps = ([\d.]+)", said.stdout)
        assert found
        return 1e6 / float(found[1])

    return latency("on") - latency("off")


def round_trip(group: Group) -> float:
    there, member = group.primary().wrapper, group.standbys()[0]
    echo = Service(
        [*member.wrapper, "sockperf", "server", "--tcp", "-i", member.host],
        [*there, "bash", "-c", f": >/dev/tcp/{member.host}/11111"],
    )
    with echo:
        said = run(*there, "sockperf", "ping-pong", "--tcp", "--full-rtt", "-i", member.host).stdout
    found = re.search(r"avg-rtt=([\d.]+)", said)
    assert found
    return float(found[1])


def group_commit() -> None:
    """How long one client's commit waits for its WAL."""
    with Group(network=Lan) as group, Sidecar() as single:
        for member in group.add("abc").members.values():
            member.preload_sync_faults()
        client = group.client()
        script = single.root / "insert.sql"
        script.write_text("INSERT INTO t VALUES (1)")
        computes = {"alone": single.new_compute(**SERVER), "remote": client.new_compute(**SERVER)}
        group.await_copies(3)
        group.primary().branch("t/near", "t")
        computes["near"] = group.primary().compute("t/near").start(**SERVER)
        for compute in computes.values():
            compute.sql("CREATE TABLE t (id int)")
        trip = round_trip(group)
        report("a round trip between members, by TCP", trip, "us")
        alone = partial(commit_time, computes["alone"], script)
        compare("a single sidecar", "us", {"a sync": partial(sync_time, single), "a commit": alone})

        def compare_commits(title: str) -> None:
            near, remote = f"{title}: slowest sync + trip", f"{title}: and one more trip"

            def take() -> Figures:
                least = slowest_sync(group) + trip
                return {
                    near: least,
                    remote: least + trip,
                    "a commit on the primary's host": commit_time(computes["near"], script),
                    "a commit from another host": commit_time(computes["remote"], script),
                }

            compare_rounds(
                take,
                ("us", near, "a commit on the primary's host"),
                ("us", remote, "a commit from another host"),
            )

        compare_commits("this disk")
        for delay_us in SYNC_DELAYS_US:
            with ExitStack() as slowed:
                for member in group.members.values():
                    slowed.enter_context(member.slow_syncs(delay_us))
                compare_commits(f"syncs {delay_us} us longer")


BENCHMARKS = [failover, group_commit]
