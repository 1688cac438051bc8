"""A server reads whole pages from layer files where that is safe, and never a stale one."""

import random
from pathlib import Path

import grpc
import psycopg2
import pytest

import varve_pb2 as pb
from harness import PG_MAJOR, flip_bits, parse_lsn, wait_until
from network import Listening

ROWS = 6000  # Of which a page has four.
# In so small a table, reads in no order often pass for scans.
SETTINGS = dict(autovacuum="off", varve__cache_size="1MB", shared_buffers="1MB", varve__readahead=0)
LOAD = f"""CREATE TABLE t AS SELECT g AS id, g AS n, repeat(md5(g::text), 56) AS pad
           FROM generate_series(0, {ROWS - 1}) g"""


def loaded(compute, *statements):
    compute.sql(LOAD, "CREATE INDEX ON t (id)", "VACUUM FREEZE ANALYZE t", *statements)
    compute.sidecar.varve("compact", compute.ref)
    compute.sql("SELECT varve.evict()")
    return compute


@pytest.fixture
def compute(sidecar):
    return loaded(sidecar.new_compute(**SETTINGS))


def check(compute, expected=lambda key: key, *settings):
    """Reads a row of each page, in no order."""
    keys = random.Random(1).sample(range(0, ROWS, 4), ROWS // 4)
    with compute.session() as session:
        for setting in "SET enable_seqscan = off", *settings:
            session.sql(setting)
        found = [session.sql(f"SELECT n FROM t WHERE id = {key}") for key in keys]
    assert found == [[] if expected(key) is None else [(expected(key),)] for key in keys]


def served(compute, *arguments):
    """How many pages the sidecar reads for a check."""

    def total():
        tenants = compute.sidecar.activity().tenants
        return sum(next(each for each in tenants if each.tenant == "t").records.counts)

    before = total()
    check(compute, *arguments)
    return total() - before


def locate(sidecar, database, relation, layer_version=1):
    first = pb.PageId(file=pb.RelationFork(tablespace=1663, database=database, relation=relation))
    request = pb.LocatePagesRequest(
        branch=pb.Branch(tenant="t"), first=first, count=90, layer_version=layer_version
    )
    return request, sidecar.rpc("LocatePages", [request], pb.LocatePagesResponse)[0]


def await_short_circuit(compute, *arguments):
    wait_until(lambda: served(compute, *arguments) < ROWS / 20, "it reads the layers")


def test_pages_come_without_the_sidecar_until_that_is_turned_off(compute):
    await_short_circuit(compute)
    wait_until(lambda: compute.sidecar.activity().tenants[0].short_circuit_reads > 1000, "it says")
    assert served(compute, lambda key: key, "SET varve.short_circuit = off") > ROWS / 5


def test_a_page_that_has_changed_is_never_read_from_its_old_place(compute):
    await_short_circuit(compute)
    compute.sql("UPDATE t SET n = -n WHERE id % 40 = 0")
    check(compute, lambda key: key if key % 40 else -key)
    wait_until(lambda: compute.value("SELECT pages_held FROM varve.stats") == 0, "none is held")
    for _ in range(2):
        check(compute, lambda key: key if key % 40 else -key)


def test_a_page_that_is_held_while_its_range_is_located_is_left_out(compute):
    with compute.session() as writer:
        # Nothing is flushed, so the sidecar has only the old pages.
        writer.sql("SET synchronous_commit = off; BEGIN")
        compute.sql("ALTER SYSTEM SET wal_writer_delay = '10s'", "SELECT pg_reload_conf()")
        writer.sql("UPDATE t SET n = -n WHERE id % 400 = 0")
        await_short_circuit(compute)
        writer.sql("COMMIT")
    wait_until(lambda: compute.value("SELECT pages_held FROM varve.stats") == 0, "none is held")
    for _ in range(2):
        check(compute, lambda key: key if key % 400 else -key)


def test_a_file_that_was_cut_and_filled_again_is_located_again(compute):
    await_short_circuit(compute)
    compute.sql("DELETE FROM t WHERE id >= 100", "VACUUM t")
    check(compute, lambda key: key if key < 100 else None)
    compute.sql(
        f"INSERT INTO t SELECT g, 7, repeat(md5(g::text), 56) FROM generate_series(100, {ROWS}) g"
    )
    compute.sidecar.varve("compact", "t")
    await_short_circuit(compute, lambda key: key if key < 100 else 7)


def test_a_new_index_is_read_from_the_delta_that_has_its_first_pages(compute):
    before = parse_lsn(compute.value("SELECT pg_current_wal_insert_lsn()::text"))
    compute.sql("CREATE INDEX wide ON t (n) INCLUDE (pad)")
    compute.sidecar.flush("t")
    found = locate(compute.sidecar, 5, compute.value("SELECT pg_relation_filenode('wide')"))[1]
    (layer,) = found.layers
    assert layer.path.endswith(b".delta") and layer.first_lsn <= before < layer.least_lsn
    assert len(found.blocks) > 20


@pytest.mark.skipif(PG_MAJOR < 16, reason="a file grows by no more than it needs")
def test_an_image_from_before_a_truncation_is_not_taken_for_an_empty_page(compute):
    sidecar = compute.sidecar
    compute.restart(**SETTINGS | {"shared_buffers": "128MB"})  # With few, it grows page by page.
    sidecar.flush("t")
    with compute.session() as session:
        # The new file gets images, is cut in place, and then grows ahead of its rows.
        session.sql("BEGIN; CLUSTER t USING t_id_idx; TRUNCATE t; COMMIT")
        rows = f"seq -f %g,0,{'x' * 1792} 680"
        session.sql(f"COPY t FROM PROGRAM '{rows}' (FORMAT csv)")
    compute.sql("CHECKPOINT")
    sidecar.flush("t")
    blocks = compute.value("SELECT pg_relation_size('t') / 8192")
    assert blocks > 170
    compute.sql("SELECT varve.evict()")
    with compute.session() as session:
        # The first 32 have the range located.
        for block in *range(0, 160, 5), *range(170, blocks):
            found = session.sql(f"SELECT id FROM t WHERE ctid = '({block},1)'")
            assert found == ([(4 * block + 1,)] if block < 170 else [])


def test_a_branch_and_a_copied_database_read_their_own_pages(compute):
    sidecar = compute.sidecar
    sidecar.branch("t/b", "t")
    sidecar.varve("compact", "t")  # So that no layer lies across the fork.
    compute.sql("UPDATE t SET n = 0", "VACUUM FREEZE t")
    sidecar.varve("compact", "t")
    child = sidecar.compute("t/b").start(**SETTINGS)
    await_short_circuit(child)
    child.sql("CREATE DATABASE copy TEMPLATE postgres STRATEGY file_copy", dbname="template1")
    child.sql("UPDATE t SET n = 1")
    child.url = child.url.replace("/postgres", "/copy")
    assert child.value("SELECT current_database()") == "copy"
    await_short_circuit(child)


def test_layers_that_are_collected_or_damaged_give_no_wrong_page(compute):
    sidecar = compute.sidecar
    await_short_circuit(compute)
    before = set(sidecar.files("layers/*"))
    sidecar.varve("tenant", "set", "t", "retention=0")
    sidecar.varve("gc", "t")
    assert before - set(sidecar.files("layers/*"))
    await_short_circuit(compute)

    sidecar.expect("checksum")
    found = locate(sidecar, 5, compute.value("SELECT pg_relation_filenode('t')"))[1]
    flip_bits(Path(found.layers[0].path.decode()), *(offset + 40 for offset in found.offsets))
    with pytest.raises(psycopg2.errors.DataCorrupted, match="fail their checksum"):
        check(compute)


def test_an_idle_session_keeps_no_space_of_a_collected_layer(sidecar):
    sidecar.varve("down")
    sidecar.varve("up", "-o", "store.compression=none")
    compute = loaded(sidecar.new_compute(**SETTINGS))
    await_short_circuit(compute)
    with compute.session() as session:

        def read():
            for key in range(0, ROWS, 100):
                assert session.value(f"SELECT n FROM t WHERE id = {key}") == key

        read()
        descriptors = Path(f"/proc/{session.value('SELECT pg_backend_pid()')}/fd").iterdir()
        layers = [each for each in descriptors if each.readlink().suffix == ".image"]
        largest = max(layers, key=lambda each: each.stat().st_size)
        assert largest.stat().st_size > 1 << 20
        compute.sql("VACUUM FULL t", "CHECKPOINT")
        sidecar.varve("tenant", "set", "t", "retention=0")
        sidecar.varve("gc", "t")
        assert largest.stat().st_nlink == 0
        wait_until(lambda: largest.stat().st_blocks == 0, "the layer is emptied")
        read()


def test_over_grpc_images_come_as_they_are_stored_and_damage_is_found(compute):
    sidecar = compute.sidecar
    compute.restart(**SETTINGS, varve__shared_memory="off")
    check(compute)
    compute.sql("UPDATE t SET n = n WHERE id = 4")
    located, found = locate(sidecar, 5, compute.value("SELECT pg_relation_filenode('t')"))

    def get(**fields):
        pages = [pb.PageId(file=located.first.file, block=block) for block in (0, 1)]
        request = pb.GetPageRequest(branch=located.branch, pages=pages, **fields)
        response = sidecar.rpc("GetPage", [request], pb.GetPageResponse)[0]
        return list(response.are_stored), [len(page) < 2000 for page in response.pages]

    assert get(layer_version=1) == ([True, False], [True, False])
    assert get() == get(layer_version=99) == ([], [False, False])

    sidecar.expect("checksum")
    flip_bits(Path(found.layers[0].path.decode()), *(offset + 40 for offset in found.offsets))
    with pytest.raises(psycopg2.errors.DataCorrupted, match="fail their checksum"):
        check(compute)


def test_a_limit_sends_reads_through_the_scheduler(compute):
    await_short_circuit(compute)
    compute.sidecar.varve("tenant", "set", "t", "max_iops=1000000")
    wait_until(lambda: served(compute) > ROWS / 5, "the sidecar reads again")


def test_a_token_is_told_of_no_layer():
    with Listening() as sidecar:
        sidecar.init("t")
        request, found = locate(sidecar, 1, 1255)  # pg_proc
        assert list(found.blocks) == list(range(90))
        for token in sidecar.token("t"), sidecar.token("--admin"):
            assert sidecar.outcome("LocatePages", request, token) == (grpc.StatusCode.OK, b"")
        assert not locate(sidecar, 1, 1255, layer_version=2)[1].layers
