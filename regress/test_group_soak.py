"""A bank on three hosts loses no commit through random faults of members, links, etcd and the
bucket. SOAK_SECONDS and SOAK_SEED choose another run.
"""

import collections
import random
import shutil
import time

import pytest

from bank import Bank
from groups import Group, Lan
from harness import paused, wait_until
from network import can_make_hosts
from test_soak import SECONDS, SEED, await_commits


def linger(dice):
    """Long enough, about half of the time, for others to act."""
    time.sleep(dice.random() * 6)


def kill(group, victim, dice):
    victim.kill()
    linger(dice)
    victim.up()


def wipe(group, victim, dice):
    victim.lose()
    linger(dice)
    victim.up()


def pause(group, victim, dice):
    with paused(victim.pid()):
        linger(dice)


def isolate(group, victim, dice):
    with group.network.isolate(victim.name):
        linger(dice)


def cut_one_way(group, victim, dice):
    others = dice.sample(sorted(set(group.network.hosts) - {victim.name}), dice.randint(1, 3))
    with group.network.cut(*((victim.name, each)[:: dice.choice([1, -1])] for each in others)):
        linger(dice)


def kill_without_etcd(group, victim, dice):
    with group.etcd.down():
        linger(dice)
        kill(group, victim, dice)


def kill_without_bucket(group, victim, dice):
    with group.s3.down():
        linger(dice)
        victim.kill()
        linger(dice)
    victim.up()


def switch_over(group, victim, dice):
    group.asker.varve("group", "switchover", "t", check=False)


FAULTS = [
    kill,
    wipe,
    pause,
    isolate,
    cut_one_way,
    kill_without_etcd,
    kill_without_bucket,
    switch_over,
]


def replace(compute):
    """A start fails if a failover comes in the middle of it."""
    compute.pgdata.mkdir(exist_ok=True)
    compute.discard()
    started = compute.sidecar.varve(*compute.start_command(), check=False)
    print(started.stderr, end="")
    compute.url = started.stdout.strip() or compute.url
    return started.returncode == 0


def faults(dice):
    deadline = time.monotonic() + SECONDS
    yield from dice.sample(FAULTS, len(FAULTS))
    while time.monotonic() < deadline:
        yield dice.choice(FAULTS)


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("etcd"), reason="etcd is not on PATH")
@pytest.mark.skipif(not shutil.which("minio"), reason="there is no S3 server to test with")
@pytest.mark.skipif(not can_make_hosts(), reason="this user cannot make namespaces")
def test_no_commit_or_branch_is_lost():
    dice, done = random.Random(SEED), collections.Counter()
    options = "store.open_layer_size=4MB", "gc.interval=5s", "remote.timeout=2s"
    with Group(*options, network=Lan, s3=True) as group:
        client = group.add("abc").client()
        for member in group.members.values():
            member.expect("the bucket .* does not answer")
        client.init("t")
        client.varve("tenant", "set", "t", "retention=5min")
        compute = client.compute("t").start(**{"varve.timeout": 0})
        branches = {}
        # A new primary may not have fetched a page yet when the bucket goes down.
        with Bank(compute, SEED, "the bucket s3://varve does not answer") as bank:
            for number, fault in enumerate(faults(dice)):
                await_commits(bank, dice.randrange(20, 200))
                commits, name = len(bank.acknowledged), f"t/b{number}"
                if (
                    client.varve("branch", "create", name, "--from", "t", check=False).returncode
                    == 0
                ):
                    branches[name] = commits
                victim = dice.choice([group.primary(), dice.choice(list(group.members.values()))])
                fault(group, victim, dice)
                done[fault.__name__] += 1
                # A lost server could not send again what the group had lost.
                if dice.random() < 0.2:
                    wait_until(lambda: replace(compute), "a new server has started")
            await_commits(bank, 20)
        group.await_copies(3)
        bank.audit(compute)
        compute.rebuild()
        bank.audit(compute)
        assert set(branches) <= {f"t/{each['branch']}" for each in client.json("branch", "list")}
        for name in dice.sample(sorted(branches), max(1, len(branches) // 20)):
            server = client.compute(name).start(shared_buffers="32MB")
            bank.audit(server, branches[name])
            server.discard()
        client.varve("verify")
        term = group.tenant()["term"]
        assert term > max(1, SECONDS / 60)
    print(f"{dict(done)}, {term} terms, {len(bank.acknowledged)} commits, {len(branches)} branches")
