"""Random kills and pauses of every process lose no commit, and leave every page exact, in the
store and in its bucket.

SOAK_SECONDS and SOAK_SEED choose another run.
"""

import contextlib
import os
import random
import signal
import time

import pytest

import varve_pb2 as pb
from bank import Bank
from crashes import kill_everything, kill_postmaster, kill_sidecar
from harness import children, is_alive, kill, parse_lsn, wait_until
from oracle import (
    SEGMENT_SIZE,
    compare,
    make_base,
    mark_as_crashed,
    recover_with_stock_postgres,
    stock_relations,
)

SECONDS = float(os.environ.get("SOAK_SECONDS", 0))
SEED = int(os.environ.get("SOAK_SEED", 1))
MAIN = pb.Branch(tenant="t")
RETENTION_SECONDS = 300
FAULTS_PER_BRANCH = 12


class Archive:
    """All of the WAL, taken from the sidecar before GC removes it."""

    def __init__(self, sidecar):
        self.sidecar, self.end = sidecar, 0
        self.directory = sidecar.root / "archive"
        self.directory.mkdir()

    def catch_up(self):
        request = pb.ReadWalRequest(branch=MAIN, from_lsn=self.end)
        for chunk in self.sidecar.rpc("ReadWal", [request], pb.WalChunk):
            assert self.end in (0, chunk.lsn)
            self.end, data = chunk.lsn, chunk.data
            while data:
                segment, offset = divmod(self.end, SEGMENT_SIZE)
                name = f"{1:08X}{segment >> 8:08X}{segment & 255:08X}"
                with open(self.directory / name, "ab") as file:
                    written = file.write(data[: SEGMENT_SIZE - offset])
                self.end, data = self.end + written, data[written:]


def pick(dice, pids):
    return dice.sample(pids, min(len(pids), 1))


def kill_redo_worker(compute, dice):
    kill(*pick(dice, children(compute.sidecar.pid())))


def kill_server_process(compute, dice):
    kill(*pick(dice, children(compute.pid())))


def kill_server_while_it_waits(compute, dice):
    compute.sidecar.kill()
    time.sleep(dice.random() / 4)
    compute.kill()
    compute.sidecar.up()


def kill_sidecar_during_a_restart(compute, dice):
    kill_server_process(compute, dice)
    time.sleep(dice.random() / 4)
    compute.sidecar.kill()
    compute.sidecar.up()


def pause(compute, dice):
    parent = dice.choice([compute.pid(), compute.sidecar.pid()])
    pid = dice.choice([parent, *pick(dice, children(parent))])
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(dice.random())
        os.kill(pid, signal.SIGCONT)


FAULTS = [
    lambda compute, _: kill_sidecar(compute),
    lambda compute, _: kill_postmaster(compute),
    lambda compute, _: kill_everything(compute),
    lambda compute, _: compute.restart(),
    kill_redo_worker,
    kill_server_process,
    kill_server_while_it_waits,
    kill_sidecar_during_a_restart,
    pause,
]


def await_commits(bank, count):
    target = len(bank.acknowledged) + count

    def has_them():
        assert bank.surprises == []
        if not bank.compute.pid():
            bank.compute.start()
        return len(bank.acknowledged) >= target

    wait_until(has_them, "commits go on", timeout=180)


def faults(dice):
    """Each in a random order, twice or for as long as was asked."""
    deadline, rounds = time.monotonic() + SECONDS, 0
    while rounds < 2 or time.monotonic() < deadline:
        rounds += 1
        yield from dice.sample(FAULTS, len(FAULTS))


def processes(compute):
    parents = list(filter(None, [compute.pid(), compute.sidecar.pid()]))
    return parents + [child for parent in parents for child in children(parent)]


def audit_branch(bank, sidecar, ref, commits):
    server = sidecar.compute(ref).start(shared_buffers="32MB")
    bank.audit(server, commits)
    server.discard()
    sidecar.varve("branch", "delete", ref, "--force")


@pytest.mark.long
def test_no_commit_is_lost_and_no_page_is_wrong(directory):
    dice, kills = random.Random(SEED), 0
    with directory.unstarted("store.open_layer_size=1MB", "gc.interval=1s") as sidecar:
        base = sidecar.root / "base"
        make_base(base, True, {})
        sidecar.varve("init", "t", "--from", base)
        mark_as_crashed(base)
        sidecar.varve("tenant", "set", "t", f"retention={RETENTION_SECONDS}s")
        compute, archive = sidecar.compute("t").start(varve__cache_size="4MB"), Archive(sidecar)
        compute.starts_cold = False
        with Bank(compute, SEED) as bank:
            await_commits(bank, 100)
            early_commits = len(bank.acknowledged)
            sidecar.branch("t/early", "t")
            fork = parse_lsn(sidecar.status("t/early")["head_lsn"])
            for number, fault in enumerate(faults(dice)):
                await_commits(bank, dice.randrange(20, 400))
                archive.catch_up()
                if number % FAULTS_PER_BRANCH == 1:
                    commits = len(bank.acknowledged)
                    sidecar.branch("t/audit", "t")
                elif number % FAULTS_PER_BRANCH == FAULTS_PER_BRANCH - 1:
                    audit_branch(bank, sidecar, "t/audit", commits)
                wait_until(lambda: children(sidecar.pid()), "there is a redo worker")
                before = processes(compute)
                fault(compute, dice)
                kills += fault is not pause and not all(map(is_alive, before))
            await_commits(bank, 20)
        bank.audit(compute)
        compute.rebuild()
        bank.audit(compute)
        compute.stop()
        sidecar.varve("verify")

        archive.catch_up()
        assert archive.end == parse_lsn(sidecar.status("t")["head_lsn"])
        recovered = sidecar.root / "recovered"
        recover_with_stock_postgres(base, archive.directory, archive.end, recovered)
        expected = stock_relations(recovered)
        compare(sidecar, MAIN, archive.end, expected)
        sidecar.varve("sync", "t")
        sidecar.kill()
        heir = directory.sidecar()
        heir.varve("tenant", "load", "t", "--take-over")
        compare(heir, MAIN, archive.end, expected)
        audit_branch(bank, heir, "t/early", early_commits)
        if SECONDS >= 2 * RETENTION_SECONDS:
            assert parse_lsn(heir.status("t")["start_lsn"]) > fork, "GC has passed that branch"
        assert kills >= max(2 * (len(FAULTS) - 1), SECONDS / 6)
    print(f"{kills} kills, {len(bank.acknowledged)} commits, {archive.end >> 20} MB of WAL")
