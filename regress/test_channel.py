"""A channel serves the pages that GetPage does, and a bad client harms only its own."""

import contextlib
import mmap
import os
import re
import queue
import select
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import varve_pb2 as pb
from harness import PAGE_SIZE, Sidecar, parse_lsn, pause, wait_until

BRANCH = pb.Branch(tenant="t")


@contextlib.contextmanager
def open_channel(sidecar, secret=None, wal=False):
    """Gives the socket and the frames, which are None if the sidecar turned us away."""
    requests = queue.Queue()
    requests.put(pb.OpenChannelRequest(branch=BRANCH, version=2, wal=wal))
    with grpc.insecure_channel(f"unix:{sidecar.socket}") as rpc, socket.socket(socket.AF_UNIX) as s:
        call = rpc.stream_stream(
            "/varve.v1.Sidecar/OpenChannel",
            pb.OpenChannelRequest.SerializeToString,
            pb.OpenChannelResponse.FromString,
        )(iter(requests.get, None))
        offer = next(call)
        s.settimeout(60)
        s.connect("\0" + offer.name)
        s.sendall((secret or offer.secret).encode())
        requests.put(pb.OpenChannelRequest())
        _, descriptors, _, _ = socket.recv_fds(s, 1, 1)
        try:
            yield s, mmap.mmap(descriptors[0], 0) if descriptors else None
        finally:
            requests.put(None)


def ask(file, block, frame, least=0):
    place = file.tablespace, file.database, file.relation, file.fork
    return struct.pack("<6IQ", *place, block, frame, least)


def answers(s, count):
    return dict(struct.iter_unpack("<2I", s.makefile("rb").read(8 * count)))


def largest(sidecar):
    return max(sidecar.relations(BRANCH), key=lambda relation: relation.blocks)


def test_channel_serves_what_getpage_does(idle):
    file, blocks = largest(idle).file, list(range(50))[::-1]
    with open_channel(idle) as (s, frames):
        request = b"".join(ask(file, block, frame) for frame, block in enumerate(blocks))
        for first in range(0, len(request), 100):  # In pieces that split its entries.
            s.sendall(request[first : first + 100])
        assert answers(s, 50) == dict.fromkeys(range(50), 1)
        ids = [pb.PageId(file=file, block=block) for block in blocks]
        assert frames[: 50 * PAGE_SIZE] == b"".join(idle.get_pages(BRANCH, 0, ids))


def test_channel_serves_pages_whose_indexes_are_not_in_memory():
    with Sidecar() as sidecar:
        compute = sidecar.new_compute(autovacuum="off")
        # A row for each page, and so an index of over a megabyte.
        compute.sql(
            "CREATE TABLE big WITH (fillfactor = 10) AS"
            " SELECT n, repeat('x', 410) FROM generate_series(1, 140000) n"
        )
        sidecar.varve("compact", "t")
        compute.sql("DELETE FROM big WHERE ctid = '(10000,1)'")
        compute.stop()
        sidecar.varve("down")
        sidecar.varve("up", "-omemory_limit=1MB")
        file, blocks = largest(sidecar).file, range(0, 140000, 10000)
        pages = sidecar.get_pages(BRANCH, 0, [pb.PageId(file=file, block=n) for n in blocks])
        misses = sidecar.activity().tenants[0].index_misses
        with open_channel(sidecar) as (s, frames):
            s.sendall(b"".join(ask(file, block, frame) for frame, block in enumerate(blocks)))
            assert answers(s, len(blocks)) == dict.fromkeys(range(len(blocks)), 1)
            assert frames[: len(blocks) * PAGE_SIZE] == b"".join(pages)
        assert sidecar.activity().tenants[0].index_misses > misses


def test_channel_declines_what_would_fail_or_wait(idle):
    head = parse_lsn(idle.status("t")["head_lsn"])
    with open_channel(idle) as (s, _):
        for request in (ask(pb.RelationFork(), 0, 7), ask(largest(idle).file, 0, 7, head + 8)):
            s.sendall(request)
            assert answers(s, 1) == {7: 0}


def test_wrong_secret_gets_no_channel(idle):
    with open_channel(idle, secret="0" * 32) as (_, frames):
        assert frames is None


@pytest.mark.parametrize("block, frame", [(0, 1024), (2**32 - 1, 0)])
def test_bad_request_closes_only_its_channel(idle, block, frame):
    file = largest(idle).file
    with open_channel(idle) as (good, _), open_channel(idle) as (bad, _):
        bad.sendall(ask(file, block, frame))
        assert bad.recv(8) == b""
        good.sendall(ask(file, 0, 0))
        assert answers(good, 1) == {0: 1}


def test_a_ring_that_could_shrink_is_refused(idle):
    with open_channel(idle, wal=True) as (s, _), open(os.memfd_create("ring"), "wb") as ring:
        ring.truncate(4 << 20)
        socket.send_fds(s, [b"!"], [ring.fileno()])
        assert s.recv(1) == b""


def sockets_of(session):
    files = Path(f"/proc/{session.connection.info.backend_pid}/fd").iterdir()
    return {name for each in files if (name := each.readlink().name).startswith("socket:")}


OF_WAL_WRITER = "FROM pg_stat_activity WHERE backend_type = 'walwriter'"


def stop_resting_wal_writer(session):
    pid = session.value(f"SELECT pid {OF_WAL_WRITER}")
    pause(pid)
    wait_until(lambda: "\tT (stopped)" in Path(f"/proc/{pid}/status").read_text(), "it has stopped")
    if session.value(f"SELECT wait_event {OF_WAL_WRITER}") == "WalWriterMain":
        return pid
    return os.kill(pid, signal.SIGCONT)


def test_the_wal_writer_sends_a_bulk_loads_wal_meanwhile(compute):
    compute.restart(shared_buffers="128MB", wal_buffers="64MB", wal_writer_delay="10s")
    unsent = "SELECT pg_current_wal_insert_lsn() - pg_current_wal_flush_lsn()"
    io = Path(f"/proc/{compute.value(f'SELECT pid {OF_WAL_WRITER}')}/io")
    with compute.session() as writer:
        writer.sql("BEGIN; CREATE TABLE t (a text)")
        for _ in range(4):
            writer.sql("INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, 4000)")
            wait_until(lambda: writer.value(unsent) < 3 << 20, "most is sent")
    assert int(re.findall(r"wchar: (\d+)", io.read_text())[0]) > 4 << 20


def test_wal_stays_in_the_ring_until_a_slow_sidecar_has_read_it(compute):
    compute.restart(shared_buffers="128MB", wal_buffers="64MB", wal_writer_delay="10s")
    load = "INSERT INTO t SELECT repeat(md5(g::text), 30) FROM generate_series(1, 30000) g"
    waiting = """SELECT count(*) FROM pg_stat_activity
                 WHERE wait_event_type = 'Extension' AND query ^@ 'INSERT'"""
    with compute.session() as writer, compute.session() as watcher, ThreadPoolExecutor() as pool:
        writer.sql("CREATE TABLE t (a text)")
        writer.sql(load.replace("30000", "3000"))
        watcher.value(waiting)
        before = sockets_of(writer)
        wal_writer = wait_until(lambda: stop_resting_wal_writer(watcher), "the WAL writer rests")
        pause(compute.sidecar.pid())
        try:
            loading = pool.submit(writer.sql, load)
            wait_until(lambda: watcher.value(waiting) == 1, "the writer waits")
        finally:
            os.kill(compute.sidecar.pid(), signal.SIGCONT)
            os.kill(wal_writer, signal.SIGCONT)
        loading.result()
        assert before <= sockets_of(writer), "it had to fall back to gRPC"
    digest = "SELECT md5(string_agg(a, '' ORDER BY a)) FROM t"
    expected = compute.value(digest)
    compute.rebuild()
    assert compute.value(digest) == expected


def test_client_that_never_reads_is_cut_off(idle):
    request = ask(largest(idle).file, 0, 0) * 100
    with open_channel(idle) as (s, _), pytest.raises(ConnectionError):
        for _ in range(100_000):
            s.sendall(request)


@pytest.mark.parametrize("option", ["io.loops=1", "io.sqpoll=on", "io.direct=off", "io.uring=off"])
def test_server_runs_in_every_io_mode(option):
    with Sidecar(option, "store.open_layer_size=1MB") as sidecar:
        sidecar.init("t")
        compute = sidecar.compute("t").start()
        compute.sql("CREATE EXTENSION varve", "CREATE TABLE t AS SELECT generate_series(1, 1e5) g")
        assert compute.sql("SELECT varve.evict()", "SELECT sum(g) FROM t") == [(5000050000,)]
        status = sidecar.json("status")
        assert (status["loops"] == 0) == (option == "io.uring=off")
        assert status["io"]["merges"] > 0
        if status["direct_io"]:
            threads = Path(f"/proc/{sidecar.pid()}/task").glob("*/comm")
            assert not [each for each in threads if thread_name(each).startswith("iou-wrk")]


def thread_name(comm):
    with contextlib.suppress(OSError):
        return comm.read_text()
    return ""


def channel_sockets(sidecar):
    """The sidecar's ends, which keep their listeners' names."""
    own = set()
    for path in Path(f"/proc/{sidecar.pid()}/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(path.readlink().name)
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    return {row[6] for row in rows if row[-1].startswith("@varve-") and f"socket:[{row[6]}]" in own}


def test_commits_go_over_a_channel_that_stays_open(compute):
    compute.restart(autovacuum="off", wal_writer_delay="10s", shared_buffers="32MB")
    with compute.session() as session:
        session.sql("BEGIN; CREATE TABLE t AS SELECT 1")
        before = channel_sockets(compute.sidecar)
        session.sql("COMMIT")
        assert channel_sockets(compute.sidecar) - before


def test_threads_do_not_grow_with_backends(compute):
    sidecar = compute.sidecar
    compute.restart(max_connections=100)
    compute.sql(*(f"CREATE TABLE t{n} AS SELECT 1" for n in range(60)), "SELECT varve.evict()")
    tasks = Path(f"/proc/{sidecar.pid()}/task")
    threads, sockets = len(list(tasks.iterdir())), len(channel_sockets(sidecar))
    with contextlib.ExitStack() as stack:
        for n in range(60):
            stack.enter_context(compute.session()).sql(f"INSERT INTO t{n} TABLE t{n}")
        assert len(channel_sockets(sidecar)) > 100
        assert len(list(tasks.iterdir())) < threads + 15
    wait_until(lambda: len(channel_sockets(sidecar)) < sockets + 10, "the channels are freed")


def listeners(sidecar):
    """The names of its listening sockets in the abstract namespace."""
    own = {
        each.readlink().name
        for each in Path(f"/proc/{sidecar.pid()}/fd").glob("*")
        if each.exists()
    }
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    return {
        row[7][1:]
        for row in rows
        if row[3] == "00010000" and f"socket:[{row[6]}]" in own and row[7].startswith("@varve-")
    }


def test_new_backends_share_a_listener_that_gives_a_stranger_nothing(compute):
    def work():
        compute.sql("SELECT varve.evict()", "CREATE TABLE t (); DROP TABLE t")

    with compute.session() as first:
        first.sql("SELECT varve.evict(); CREATE TABLE kept ()")
        work()
        names = listeners(compute.sidecar)
        assert len(names) == 2
        with contextlib.ExitStack() as stack:
            for name in names:
                silent, wrong = (stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in "ab")
                for each in silent, wrong:
                    each.connect("\0" + name)
                wrong.sendall(b"0" * 32)
                assert wrong.recv(1) == b""

            # A call would bring new ones. A busy host may make one now and then.
            def is_shared():
                before = listeners(compute.sidecar)
                work()
                return listeners(compute.sidecar) == before

            wait_until(is_shared, "a backend makes no call")


def test_a_stranger_that_takes_a_dead_listeners_name_gets_no_wal(compute):
    compute.sql("CREATE TABLE t (n int)")
    names = listeners(compute.sidecar)
    compute.sidecar.kill()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        strangers = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in names]
        for each, name in zip(strangers, names):
            wait_until(lambda: name not in Path("/proc/net/unix").read_text(), "the name is free")
            each.bind("\0" + name)
            each.listen()
        insert = pool.submit(compute.sql, "INSERT INTO t VALUES (1)")
        try:
            (chosen, *_), _, _ = select.select(strangers, [], [], 60)
            with chosen.accept()[0] as caller, contextlib.suppress(ConnectionError):
                assert len(caller.recv(99)) == 32
                caller.sendall(b"0" * 32 + b"!")
                assert caller.recv(1) == b""
        finally:
            compute.sidecar.up()
        insert.result()
    compute.rebuild()
    assert compute.value("TABLE t") == 1
