"""The gRPC contract, from a client that is not ours."""

import json
import shutil

import grpc
import psycopg2
import pytest
from grpc import StatusCode

import varve_pb2 as pb
from harness import flip_bits, parse_lsn, run

MAIN = pb.Branch(tenant="t")
PG_DATABASE = pb.RelationFork(tablespace=1664, relation=1262)
FIRST_PAGE = [pb.PageId(file=PG_DATABASE)]


def failure(sidecar, method, *requests):
    with pytest.raises(grpc.RpcError) as caught:
        sidecar.rpc(method, requests, pb.GetPageResponse)
    return caught.value.code(), caught.value.details()


@pytest.mark.parametrize(
    "fields, code, message",
    [
        (
            {"branch": pb.Branch(tenant="nobody")},
            StatusCode.NOT_FOUND,
            'tenant "nobody" does not exist',
        ),
        ({"branch": pb.Branch(tenant="../t")}, StatusCode.NOT_FOUND, "does not exist"),
        ({"branch": pb.Branch(tenant="t", branch="b")}, StatusCode.NOT_FOUND, 'no branch "b"'),
        ({"branch": pb.Branch(tenant="t", epoch=9)}, StatusCode.ABORTED, "taken over"),
        ({"lsn": 1}, StatusCode.OUT_OF_RANGE, "0/1 is before the history of t/main"),
        ({"lsn": 1 << 40}, StatusCode.OUT_OF_RANGE, "100/0 is after the history of t/main"),
        (
            {"pages": [pb.PageId(file=PG_DATABASE, block=7)]},
            StatusCode.OUT_OF_RANGE,
            "past the end",
        ),
        ({"pages": [pb.PageId(file=pb.RelationFork(relation=5))]}, StatusCode.NOT_FOUND, "0/0/5"),
        (
            {"pages": [pb.PageId(file=pb.RelationFork(fork=1))]},
            StatusCode.INVALID_ARGUMENT,
            "fork 1",
        ),
        ({"pages": FIRST_PAGE * 257}, StatusCode.INVALID_ARGUMENT, "256 pages"),
    ],
)
def test_bad_page_request_says_what_is_wrong(idle, fields, code, message):
    request = pb.GetPageRequest(**{"branch": MAIN, "pages": FIRST_PAGE, **fields})
    found_code, found_message = failure(idle, "GetPage", request)
    assert found_code == code and message in found_message


def test_only_the_primary_writes_and_only_valid_data(sidecar):
    sidecar.init("t")
    head = parse_lsn(sidecar.status("t")["head_lsn"])
    garbage = dict(sequence=1, lsn=head - head % 8192, data=b"\xff" * 16384, flush=True)
    assert (
        "give its epoch"
        in failure(sidecar, "AppendWal", pb.AppendWalRequest(branch=MAIN, **garbage))[1]
    )

    sidecar.rpc("Claim", [pb.ClaimRequest(branch=MAIN, token="a")], pb.ClaimResponse)
    begin = pb.BeginEpochRequest(branch=MAIN, token="a", next_token="b", server_id="c")
    (begun,) = sidecar.rpc("BeginEpoch", [begin], pb.BeginEpochResponse)
    stranger = pb.Branch(tenant="t", epoch=begun.epoch, id="another history")
    assert "taken over" in failure(sidecar, "GetPage", pb.GetPageRequest(branch=stranger))[1]
    primary = pb.Branch(tenant="t", epoch=begun.epoch, id=begun.branch_id)
    code, message = failure(sidecar, "AppendWal", pb.AppendWalRequest(branch=primary, **garbage))
    assert code == StatusCode.INVALID_ARGUMENT and "is not valid" in message
    for path in (b"../outside", b"/etc/passwd", b"a/../../b", b""):
        upload = pb.PutSkeletonRequest(branch=primary, pieces=[{"path": path}], end_lsn=head)
        assert "not a path inside" in failure(sidecar, "PutSkeleton", upload)[1]
    for pieces, said in [
        ([[{"path": b"a", "data": bytes(65537)}]], "at most 65536 bytes"),
        ([[{"path": b"a" * 1024}] * 2000] * 100, "too many pieces"),
    ]:
        upload = (pb.PutSkeletonRequest(branch=primary, pieces=each) for each in pieces)
        with pytest.raises(grpc.RpcError, match=said):
            sidecar.rpc("PutSkeleton", upload, pb.PutSkeletonResponse)
    assert sidecar.compute("t").start().value("SELECT 1") == 1


def test_unfinished_import_leaves_nothing(idle):
    control = next(
        piece.data
        for message in idle.rpc(
            "GetSkeleton", [pb.GetSkeletonRequest(branch=MAIN)], pb.SkeletonPieces
        )
        for piece in message.pieces
    )
    header = dict(
        tenant="half", pg_bindir="/bin", control_file=control, pg_major=idle.status("t")["pg_major"]
    )
    assert "no end" in failure(idle, "ImportTenant", pb.ImportTenantRequest(header=header))[1]
    assert [path.name for path in (idle.home / "tenants").iterdir()] == ["t"]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_finds_the_service_and_its_health(idle):
    def grpcurl(method, request="{}"):
        return json.loads(
            run("grpcurl", "-plaintext", "-d", request, f"unix://{idle.socket}", method).stdout
        )

    assert grpcurl("grpc.health.v1.Health/Check") == {"status": "SERVING"}
    assert grpcurl("varve.v1.Sidecar/GetStatus")["branches"][0]["tenant"] == "t"
    request = {
        "branch": {"tenant": "t"},
        "pages": [{"file": {"tablespace": 1664, "relation": 1262}}],
    }
    assert len(grpcurl("varve.v1.Sidecar/GetPage", json.dumps(request))["pages"]) == 1


def test_damaged_layer_is_an_error_that_names_it(compute):
    compute.sidecar.expect("is damaged")
    compute.sql("CREATE TABLE t AS SELECT g, repeat('x', 999) FROM generate_series(1, 9000) g")
    compute.sidecar.flush("t")
    compute.sql("SELECT varve.evict()")
    (layer,) = compute.sidecar.files("layers/*.delta")
    flip_bits(layer, layer.stat().st_size // 2)
    with pytest.raises(psycopg2.errors.DataCorrupted, match=layer.name):
        compute.sql("SELECT count(*) FROM t")


def test_damaged_skeleton_is_mended_by_the_next_server(compute):
    compute.sidecar.expect("is damaged")
    compute.stop()
    first = compute.sidecar.files("skeletons/*")[0]
    flip_bits(first, *range(10000, 30000, 100))
    compute.start().stop()
    compute.rebuild()
    assert compute.value("SELECT 1") == 1


def test_damaged_branch_is_reported_and_stops_no_other(sidecar):
    sidecar.expect("is damaged")
    sidecar.init("t")
    (manifest,) = sidecar.files("manifest")
    sidecar.init("u")
    sidecar.varve("down")
    flip_bits(manifest, 20)
    sidecar.up()
    assert f'"{manifest}" is damaged' in sidecar.varve("status").stdout
    assert f'"{manifest}" is damaged' in sidecar.refused("start", "t")
    assert sidecar.compute("u").start().value("SELECT 1") == 1
