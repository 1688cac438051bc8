"""Other hosts reach the sidecar over TLS, and a token reaches only what it is for."""

import queue

import grpc
import psycopg2
import pytest
from grpc import StatusCode

import varve_pb2 as pb
from harness import run, wait_until
from network import METHODS, Listening, can_make_hosts, make_certificate, two_hosts
from plain import assert_balanced, load_pgbench, transactions, under_pgbench, wait_for_more

# These name no tenant, and answer with what the token may see.
LISTS = {"ListTenants", "GetActivity"}
FOR_ADMINISTRATORS = {
    "CreateToken",
    "DeleteTenant",
    "DrainMember",
    "Follow",
    "GetGroup",
    "ImportTenant",
    "ListTokens",
    "LoadTenant",
    "Release",
    "RemoveMember",
    "RevokeToken",
    "SwitchOver",
    "UnloadTenant",
    "WakeServer",
}


@pytest.fixture(scope="module")
def shared():
    with Listening() as sidecar:
        for tenant in "ours", "theirs":
            sidecar.init(tenant)
        for name, origin in ("dev", "ours"), ("child", "ours/dev"), ("sibling", "ours"):
            sidecar.branch(f"ours/{name}", origin)
        yield sidecar


def request_for(method, tenant, branch=""):
    request = getattr(pb, METHODS[method].input_type.name)()
    for field in request.DESCRIPTOR.fields:
        if field.message_type is pb.Branch.DESCRIPTOR:
            getattr(request, field.name).CopyFrom(pb.Branch(tenant=tenant, branch=branch))
        elif field.name in ("tenant", "name") and field.type == field.TYPE_STRING:
            setattr(request, field.name, tenant if field.name == "tenant" else "made")
    return request


def test_every_call_refuses_a_missing_wrong_or_revoked_token(shared):
    revoked = shared.token("--admin")
    assert shared.outcome("ListTokens", pb.ListTokensRequest(), revoked)[0] == StatusCode.OK
    shared.varve("token", "revoke", revoked)
    for method in METHODS:
        for token in None, "varve_0_0", revoked:
            code, _ = shared.outcome(method, request_for(method, "ours"), token)
            assert code == StatusCode.UNAUTHENTICATED, method


def test_every_call_refuses_another_tenants_token(shared):
    token = shared.token("ours")
    shared.status("theirs")
    for method in METHODS:
        found = shared.outcome(method, request_for(method, "theirs"), token)
        if method in LISTS:
            assert found[0] == StatusCode.OK and b"ours" in found[1] and b"theirs" not in found[1]
        else:
            assert found[0] == StatusCode.PERMISSION_DENIED, method
            assert found == shared.outcome(method, request_for(method, "nobody"), token), method
    for method, request in ("GetStatus", pb.GetStatusRequest()), (
        "ListBranches",
        pb.ListBranchesRequest(),
    ):
        _, answer = shared.outcome(method, request, token)
        assert b"ours" in answer and b"theirs" not in answer and bytes(shared.home) not in answer


def test_a_tenants_token_names_no_program_path_or_address_and_lifts_no_limit(shared):
    token = shared.token("ours")
    for method in FOR_ADMINISTRATORS:
        code, _ = shared.outcome(method, request_for(method, "ours"), token)
        assert code == StatusCode.PERMISSION_DENIED, method
    guest = shared.guest(token)
    for setting in "weight=9", "max_iops=0", "max_bandwidth=0", "quota=0":
        assert "does not allow" in guest.refused("tenant", "set", "ours", setting)
    guest.varve("tenant", "set", "ours", "retention=3d")


def test_a_branchs_token_reaches_only_it_and_its_descendants(shared):
    token = shared.token("ours/dev", "--note", "for a test")
    for method in set(METHODS) - LISTS - {"ListBranches"}:
        for branch in "main", "sibling", "missing":
            code, _ = shared.outcome(method, request_for(method, "ours", branch), token)
            assert code == StatusCode.PERMISSION_DENIED, (method, branch)

    guest = shared.guest(token)
    guest.branch("ours/grandchild", "ours/child")
    guest.varve("branch", "reset", "ours/grandchild")
    assert "does not allow" in guest.refused("branch", "reset", "ours/dev")
    seen = {each["branch"] for each in guest.json("status")["branches"]}
    assert seen == {"dev", "child", "grandchild"}
    assert "sibling" not in guest.varve("branch", "list").stdout
    assert "grandchild" in guest.varve("branch", "list").stdout
    assert guest.psql("ours/child@0 seconds ago", "SELECT 1") == "1"
    listed = shared.json("token", "list")[-1]
    assert (listed["tenant"], listed["branch"], listed["note"]) == ("ours", "dev", "for a test")


def test_a_token_outlives_a_restart_but_not_its_branch(shared):
    shared.branch("ours/brief", "ours")
    guest = shared.guest(shared.token("ours/brief"))
    shared.varve("down")
    shared.up()
    guest.status("ours/brief")
    assert guest.environment["VARVE_TOKEN"].encode() not in (shared.home / "tokens").read_bytes()
    shared.varve("branch", "delete", "ours/brief")
    shared.branch("ours/brief", "ours")
    assert "revoked" in guest.refused("status", "ours/brief")


def test_revoking_ends_a_stream_that_is_open(shared):
    token, requests = shared.token("ours"), queue.Queue()
    with shared.call("GetPage", iter(requests.get, None), token) as responses:
        try:
            requests.put(pb.GetPageRequest(branch=pb.Branch(tenant="ours")))
            next(responses)
            shared.varve("token", "revoke", token.split("_")[1])
            with pytest.raises(grpc.RpcError, match="CANCELLED"):
                next(responses)
        finally:
            requests.put(None)


def test_a_token_may_delete_its_own_branch(shared):
    shared.branch("ours/last", "ours")
    guest = shared.guest(shared.token("ours/last"))
    guest.varve("branch", "delete", "ours/last")
    assert "revoked" in guest.refused("branch", "list")


def test_a_guests_masking_script_runs_for_nobody_else(shared):
    script, guest = shared.root / "mask.sql", shared.guest(shared.token("theirs"))
    script.write_text("CREATE TABLE masked ()")
    guest.branch("theirs/masked", "theirs", "--run", script)
    guest.varve("branch", "reset", "theirs/masked")
    for other in shared, shared.guest(shared.token("theirs")):
        assert "could run anything as you" in other.refused("branch", "reset", "theirs/masked")


def test_reflection_is_not_for_guests(shared):
    service = "grpc.reflection.v1alpha.ServerReflection"
    with shared.call("ServerReflectionInfo", [pb.Done()], None, service) as responses:
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            next(responses)


def test_a_client_that_stops_reading_is_served_no_further(shared):
    def batches():
        found = shared.rpc("GetActivity", [pb.GetActivityRequest()], pb.GetActivityResponse)[0]
        return sum(sum(each.read_us.counts) for each in found.tenants)

    page = {"file": {"tablespace": 1664, "relation": 1262}}
    request = pb.GetPageRequest(branch=pb.Branch(tenant="ours"), pages=[page] * 256)
    before = batches()
    with shared.call("GetPage", [request] * 100, shared.token("ours")) as responses:
        wait_until(lambda: batches() > before, "it is being served")
        assert shared.psql("ours@0 seconds ago", "SELECT 1") == "1"
        stalled = batches()
        assert len(list(responses)) == 100
    assert batches() - stalled > 80


def test_a_server_waits_for_a_new_token_and_checks_the_certificate(shared):
    token = shared.token("theirs")
    guest = shared.guest(token)
    compute = guest.compute("theirs").start()
    with compute.session() as session:
        session.sql("CREATE EXTENSION varve; CREATE TABLE t AS SELECT 7 AS n")
        session.sql("SELECT n, varve.evict() FROM t")
        shared.varve("token", "revoke", token)
        with pytest.raises(psycopg2.errors.InsufficientPrivilege, match="revoked"):
            session.sql("SELECT * FROM pg_description")
        guest.environment["VARVE_TOKEN"] = shared.token("theirs")
        (compute.pgdata / "varve/token").write_text(guest.environment["VARVE_TOKEN"] + "\r\n")
        session.sql("UPDATE t SET n = 8")
    compute.rebuild()
    assert compute.value("SELECT n FROM t") == 8

    compute.stop()
    stranger, _ = make_certificate(shared.root / "stranger", "127.0.0.1")
    by_name = shared.address.replace("127.0.0.1", "localhost")
    for setting in f"varve.ca_file={stranger}", f"varve.sidecar={by_name}":
        said = guest.refused(*compute.start_command("-c", setting, "-c", "varve.timeout=200ms"))
        assert "certificate is not trusted" in said
    guest.environment["VARVE_CA"] = str(stranger)
    assert "no sidecar answers" in guest.refused("status")


def test_tcp_is_never_open_without_tls(sidecar):
    assert f"pid={sidecar.pid()}," not in run("ss", "-ltnp").stdout
    sidecar.varve("down")
    assert "needs tls.certificate" in sidecar.refused("up", "-o", "listen=127.0.0.1:1")
    certificate, _ = make_certificate(sidecar.root / "a", "127.0.0.1")
    _, other_key = make_certificate(sidecar.root / "b", "127.0.0.1")
    options = "listen=127.0.0.1:1", f"tls.certificate={certificate}", f"tls.key={other_key}"
    assert "that certificate's key" in sidecar.refused("up", *(f"-o{each}" for each in options))


@pytest.mark.skipif(not can_make_hosts(), reason="this user cannot make network namespaces")
def test_a_compute_on_another_host_rides_out_a_partition():
    sidecar = Listening(host="10.0.0.1")
    with two_hosts() as (here, there):
        sidecar.wrapper = here.as_us
        with sidecar:
            sidecar.init("t")
            guest = sidecar.guest(sidecar.token("t"))
            guest.wrapper = there.as_us
            compute = guest.compute("t").start()
            load_pgbench(compute)
            with under_pgbench(compute):
                wait_for_more(compute)
                here.ip("link set wire down")
                # Long enough for the connections to be given up, and not just to stall.
                wait_until(lambda: not sidecar.status("t")["primary_connected"], "it is cut off")
                assert "waiting for the sidecar" in compute.log()
                here.ip("link set wire up")
                wait_for_more(compute)
            done = transactions(compute)
            compute.rebuild()
            assert transactions(compute) == done
            assert_balanced(compute)
