"""What an earlier varve stored opens whole, and what a later one stored is left alone.

With FIXTURE=/path/format-N.tar.xz, the first test writes a fixture of today's formats.
"""

import os
import shutil
import struct
import tarfile

import pytest

import varve_pb2 as pb
from harness import HERE, PAGE_SIZE, Sidecar, run

FIXTURES = sorted(HERE.glob("fixtures/format-*.tar.xz"))
FILE = pb.RelationFork(tablespace=1663, database=5, relation=16384)


def write_fixture(path):
    sidecar = Sidecar()
    words = "--gtest_also_run_disabled_tests", "--gtest_filter=Fixture.*"
    run("sidecar_tests", *words, cwd=sidecar.root)
    with sidecar:
        sidecar.varve("token", "create", "t/kept", "--note", "of the fixture")
        sidecar.varve("down")
        names = "store/tenants", "store/tokens", "bucket", "moments"
        run(
            "tar",
            "-cJf",
            path,
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            *names,
            cwd=sidecar.root,
        )


def unpacked(fixture, with_bucket=False):
    sidecar = Sidecar()
    with tarfile.open(fixture) as archive:
        archive.extractall(sidecar.root)
    if with_bucket:
        sidecar.options += ["-o", f"remote.url=file://{sidecar.root}/bucket"]
    return sidecar


def assert_whole(sidecar):
    moments = [line.split() for line in (sidecar.root / "moments").read_text().splitlines()]
    assert len(moments) > 20
    for branch, lsn, *versions in moments:
        ids = [pb.PageId(file=FILE, block=block) for block in range(len(versions))]
        pages = sidecar.get_pages(pb.Branch(tenant="t", branch=branch), int(lsn), ids)
        assert [page[8:] for page in pages] == [
            (f"block {block} version {version};" * PAGE_SIZE).encode()[: PAGE_SIZE - 8]
            for block, version in enumerate(versions)
        ]
    assert "all sound" in sidecar.varve("verify").stdout


def test_todays_fixture_opens(tmp_path):
    path = os.environ.get("FIXTURE", tmp_path / "today.tar.xz")
    write_fixture(path)
    with unpacked(path) as sidecar:
        assert_whole(sidecar)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_an_earlier_store_opens(fixture):
    with unpacked(fixture, with_bucket=True) as sidecar:
        assert_whole(sidecar)
        assert sidecar.json("token", "list")[0]["branch"] == "kept"


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_an_earlier_store_is_compacted_and_collected(fixture):
    with unpacked(fixture, with_bucket=True) as sidecar:
        before = set(sidecar.home.rglob("*.delta"))
        sidecar.varve("tenant", "set", "t", "retention=36500d")
        sidecar.varve("compact", "t")
        sidecar.varve("gc", "t")
        assert set(sidecar.home.rglob("*.delta")) != before
        assert_whole(sidecar)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_an_earlier_bucket_loads(fixture):
    sidecar = unpacked(fixture, with_bucket=True)
    shutil.rmtree(sidecar.home)
    with sidecar:
        load = pb.LoadTenantRequest(tenant="t", take_over=True, pg_bindir=b"/nowhere", pg_major=15)
        sidecar.rpc("LoadTenant", [load], pb.Done)
        assert_whole(sidecar)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


@pytest.mark.parametrize(
    "pattern",
    ["tenant", "catalog", "primary", "manifest", "*.image", "*.wal", "*.skeleton", "remote.lease"],
)
def test_a_newer_format_is_refused_by_name_and_left_alone(pattern):
    sidecar, newer = unpacked(FIXTURES[-1]), {}
    sidecar.expect("format version 99")
    for path in (sidecar.home / "tenants").rglob(pattern):
        preamble = path.read_bytes()[:8] + struct.pack("<I", 99)
        newer[path] = preamble + struct.pack("<I", crc32c(preamble)) + path.read_bytes()[16:]
        path.write_bytes(newer[path])
    with sidecar:
        sidecar.varve("gc", "t", check=False)
        said = sidecar.varve("verify", check=False).stdout
        assert "format version 99" in said and any(str(path) in said for path in newer)
        sidecar.varve("down")
        assert {path: path.read_bytes() for path in newer} == newer
