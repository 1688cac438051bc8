"""The HTTP API: the command's operations, held to their description, and closed to strangers."""

import contextlib
import os
import re
import shutil
import socket
from urllib.parse import urlsplit

import pytest
import yaml

from harness import PREFIX, Sidecar, run, wait_until
from past import commit
from routing import CAN_CONFINE, at_url, read_to_end
from web import Web

BRANCHES = "/tenants/t/branches"
ODD = "<img src=x>; --sql"


@pytest.fixture(scope="module")
def web():
    with Web() as running:
        running.init("t")
        running.main = running.client("t")
        running.main.sql(f'CREATE TABLE "{ODD}" AS SELECT generate_series(1, 100) AS id')
        yield running


def manage_tenants(web):
    web.operate("POST", "/tenants", {"name": "u"})
    web.call("POST", "/tenants", {"name": "u"}, status=409)
    changed = web.call("PATCH", "/tenants/u", {"retention": "2d", "quota_bytes": 1 << 40})
    assert web.call("GET", "/tenants/u") == changed and changed["retention"] == "2d"
    assert web.call("GET", "/tenants") == web.json("tenant", "list")
    web.operate("DELETE", "/tenants/u")
    assert web.call("GET", "/tenants/u", status=404)["code"] == "not_found"


def manage_a_branch(web):
    b = f"{BRANCHES}/pr-7"
    made = web.call("POST", BRANCHES, {"name": "pr-7", "expires": "2h"}, status=201)
    client = at_url(web, made.pop("url"))
    assert web.call("GET", b) == made and made in web.json("branch", "list")
    assert made in web.call("GET", BRANCHES)
    count = f'SELECT count(*) FROM "{ODD}"'

    xid = commit(client, f'DELETE FROM "{ODD}" WHERE id > 10')
    (logged,) = web.call("GET", f"{b}/log", kind="delete", table=f'"{ODD}"')
    assert [logged] == web.json("log", "t/pr-7", "--kind", "delete") and logged["xid"] == xid
    chart = web.call("GET", f"{b}/chart", bars=3)
    assert sum(bar["deleted"] for bar in chart["bars"]) == 90 and f"public.{ODD}" in chart["tables"]
    sides = {"from": "main", "to": "t/pr-7", "table": ODD}
    found = web.operate("POST", "/tenants/t/diff", {**sides, "rows": 2}, result="Diff")
    assert len(found["rows"]) == 2 and found["tables"][0]["removed"] == 90
    script = web.operate("POST", "/tenants/t/diff", {**sides, "sql": True}, result="Script")
    assert "DELETE" in script["script"]
    web.operate("POST", f"{b}/undo", {"xids": [xid]}, result="Script")
    assert client.value(count) == 10
    web.operate("POST", f"{b}/undo", {"xids": [xid], "apply": True})
    assert client.value(count) == 100
    assert (
        at_url(web, web.call("POST", f"{b}/url", {"at": logged["lsn"]})["url"]).value(count) == 10
    )
    web.operate("POST", f"{b}/restore", {"to": logged["lsn"]})
    assert client.value(count) == 10
    web.call("DELETE", f"{BRANCHES}/pr-7-before-restore-1")
    web.operate("POST", f"{b}/reset", {})
    assert client.value(count) == 100

    web.operate("DELETE", f"{b}/servers")
    assert not web.pid_of("t/pr-7")
    web.call("POST", f"{b}/servers")
    assert web.pid_of("t/pr-7") in [each["pid"] for each in web.call("GET", f"{b}/servers")]
    assert web.call("PATCH", b, {"protected": True, "expires": None})["expires"] is None
    assert web.call("DELETE", b, status=409)["hint"]
    web.call("PATCH", b, {"protected": False})
    web.call("DELETE", b, force="true")
    web.call("DELETE", b, status=404)
    web.call("DELETE", b, if_exists="true")


def test_every_operation_answers_as_it_is_described(web):
    manage_tenants(web)
    manage_a_branch(web)
    assert web.call("GET", "/status").keys() == web.json("status").keys()
    activity = web.call("GET", "/tenants/t/activity")
    assert all([activity["commit_us"]["sum"], activity["wal_bytes"], activity["cache_misses"]])
    for finding in web.operate("POST", "/doctor"):
        web.hold_to({"$ref": "#/components/schemas/Finding"}, finding)
    begun = web.call("POST", "/doctor")
    web.call("DELETE", f"/operations/{begun['id']}")
    assert web.outcome(begun)["error"]["code"] == "cancelled"
    assert not list(web.home.glob("jobs.tmp/*"))

    made = web.call("POST", "/tokens", {"tenant": "t", "note": "é"})
    token = made.pop("token")
    assert made in web.call("GET", "/tokens") and made in web.json("token", "list")
    assert web.call("GET", "/session", token=token)["tenant"] == "t"
    web.call("POST", "/session", token=token)
    web.call("DELETE", "/session", token=token)
    web.call("DELETE", f"/tokens/{made['id']}")
    web.call("GET", "/status", token=token, status=401)

    described = [call for item in web.description["paths"].values() for call in item.values()]
    assert web.called == {each["operationId"] for each in described if "operationId" in each}
    assert re.search(rf"token={web.admin.split('_')[1]} .*deleteBranch .*pr-7", web.log())
    assert token not in web.log()


def test_creating_a_branch_can_be_retried(web):
    request = {"name": "again", "from": "main@0 seconds ago", "expires": "2h"}
    first = web.call("POST", BRANCHES, request, status=201)
    xid = commit(web.main, "CREATE TABLE later ()")
    second = web.call("POST", BRANCHES, request, status=200)
    assert second.pop("expires") > first.pop("expires") and first == second
    web.call("POST", BRANCHES, {**request, "from": f"main@xid:{xid}"}, status=409)
    web.call("POST", BRANCHES, {**request, "if_not_exists": False}, status=409)
    web.call("POST", BRANCHES, {"name": "lasting"})
    web.call("POST", BRANCHES, {"name": "lasting", "expires": "2h"}, status=409)
    assert web.call("GET", f"{BRANCHES}/lasting")["expires"] is None


def test_a_script_ends_where_json_could_not_hold_it(web):
    web.main.sql("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    latin = web.client("t", "--database", "latin")
    latin.sql("CREATE TABLE words AS SELECT 'caf' || chr(233) AS word")
    body = {"xids": [commit(latin, "DELETE FROM words")]}
    result = web.operate("POST", f"{BRANCHES}/main/undo", body)
    assert result["script_is_cut"] and "caf" not in result["script"]


def test_pages_have_each_item_once(web):
    web.main.sql("CREATE TABLE paged (filler text)")
    filler = "INSERT INTO paged SELECT repeat('x', 999) FROM generate_series(1, 400)"
    xids = [commit(web.main, filler) for _ in range(12)]
    for order, expected in ("oldest", xids), ("newest", xids[::-1]):
        found, after = [], {}
        while after is not None:
            query = {"table": "paged", "kind": "insert", "limit": 5, "order": order, **after}
            found += web.call("GET", f"{BRANCHES}/main/log", **query)
            after = web.headers["Link"] and {"after": found[-1]["lsn"]}
        assert [each["xid"] for each in found] == expected
    web.call("POST", BRANCHES, {"name": "zebra"})
    (first,) = web.call("GET", BRANCHES, limit=1)
    assert f"after={first['branch']}" in web.headers["Link"]
    assert [first, *web.call("GET", BRANCHES, after=first["branch"])] == web.call("GET", BRANCHES)


def test_a_mistake_is_named(web):
    for body, said in [
        ({}, 'needs "name"'),
        ({"name": 7}, "of type"),
        ({"name": "a/b"}, "name"),
        ({"name": "x", "expire": "2h"}, 'Did you mean "expires"'),
        ({"name": "x", "from": "main@2026-03-04 15:30"}, "has no zone"),
        ({"name": "x", "from": "main@9 years ago"}, "window"),
        ([], "not a JSON object"),
        ({"name": [[[[[[[[1]]]]]]]]}, "nested"),
    ]:
        error = web.call("POST", BRANCHES, body, status=400)
        assert said in f"{error['message']} {error['hint']}"
    failed = web.outcome(web.call("POST", f"{BRANCHES}/main/undo", {"xids": [4000000]}))["error"]
    assert failed["code"] == "out_of_range" and "varve log" in failed["hint"]


def test_a_token_reaches_only_what_it_does_by_grpc(web):
    web.call("POST", BRANCHES, {"name": "theirs"})
    token = web.token("t/theirs")
    assert [each["branch"] for each in web.call("GET", BRANCHES, token=token)] == ["theirs"]
    for method, path, body in [
        ("GET", f"{BRANCHES}/main", None),
        ("GET", f"{BRANCHES}/main/log", None),
        ("GET", f"{BRANCHES}/main/chart", None),
        ("GET", f"{BRANCHES}/main/servers", None),
        ("GET", "/tenants/t/activity", None),
        ("GET", "/tenants/other", None),
        ("GET", "/tokens", None),
        ("POST", BRANCHES, {"name": "x"}),
        ("POST", f"{BRANCHES}/main/url", {}),
        ("POST", f"{BRANCHES}/main/undo", {"xids": [1]}),
        ("POST", f"{BRANCHES}/main/restore", {"to": "now"}),
        ("POST", f"{BRANCHES}/theirs/reset", {}),
        ("POST", f"{BRANCHES}/theirs/servers", None),
        ("POST", "/tenants/t/diff", {"from": "theirs", "to": "main"}),
        ("POST", "/tenants", {"name": "x"}),
        ("POST", "/doctor", None),
        ("POST", "/tokens", {"admin": True}),
        ("PATCH", "/tenants/t", {"retention": "0"}),
        ("DELETE", f"{BRANCHES}/main", None),
        ("DELETE", f"{BRANCHES}/main/servers", None),
        ("DELETE", "/tenants/t", None),
    ]:
        web.call(method, path, body, token, 403)
    others = web.call("POST", "/tenants/t/diff", {"from": "main", "to": "main"})
    web.call("GET", f"/operations/{others['id']}", token=token, status=404)
    web.outcome(others)


def sign_in(web, **sent):
    link = urlsplit(web.varve("console").stdout.strip())
    follow = "GET", f"{link.path}?{link.query}"
    headers = web.request(*follow, **sent)[1]
    assert web.request(*follow)[1]["Set-Cookie"] is None
    return headers["Set-Cookie"], {"Varve-Session": headers["Location"].partition("session=")[2]}


def test_to_revoke_a_token_signs_its_browsers_out(web):
    made = web.call("POST", "/tokens", {"admin": True})
    given = web.request("POST", "/api/v1/session", Authorization=f"Bearer {made['token']}")[1]
    headers = {"Cookie": given["Set-Cookie"].split(";")[0], "Varve-Session": given["Varve-Session"]}
    assert web.request("GET", "/api/v1/session", **headers)[0] == 200
    web.call("DELETE", f"/tokens/{made['id']}")
    assert web.request("GET", "/api/v1/session", **headers)[0] == 204


def test_only_its_own_pages_can_use_a_cookie(web):
    status, headers, _ = web.request("GET", "/")
    assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"]
    assert web.request("GET", "/api/v1/status")[0] == 401
    cookie, proof = sign_in(web)
    cookie, _, attributes = cookie.partition(";")
    # As another port of this host could send it.
    assert web.request("GET", "/api/v1/status", Cookie=cookie)[0] == 401
    assert "HttpOnly" in attributes and "SameSite=Strict" in attributes
    own = f"http://127.0.0.1:{web.http_port}"
    for headers, status in [
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
        ({"Origin": "http://rebound.example", "Host": "rebound.example"}, 403),
        ({"Origin": own}, 204),
        ({"Origin": own}, 401),
    ]:
        answer = web.request("DELETE", "/api/v1/session", Cookie=cookie, **proof, **headers)
        assert answer[0] == status


def test_sizes_rates_and_idle_connections_are_bounded(web):
    address = "127.0.0.1", web.http_port
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(300)]
        assert read_to_end(idle[0]) == b"" and web.call("GET", "/tenants")
    for sent, status in [
        (b"POST / HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n", b"413"),
        (b"GET / HTTP/1.1\r\nA: " + b"a" * 16400, b"431"),
        (b"\x16\x03\x01 hello\r\n\r\n", b"400"),
    ]:
        with socket.create_connection(address, 60) as link:
            link.sendall(sent)
            assert read_to_end(link).split()[1] == status
    bearer = f"Authorization: Bearer {web.token('t')}"
    flood = f"GET /api/v1/session HTTP/1.1\r\nHost: localhost\r\n{bearer}\r\n\r\n"
    with socket.create_connection(address, 60) as link:
        wait_until(
            lambda: link.sendall(flood.encode() * 50) or b" 429 " in link.recv(1 << 20),
            "it is refused",
        )
    assert web.call("GET", "/tenants")


def test_off_loopback_there_is_only_tls():
    with Web(host="0.0.0.0") as web:
        assert web.varve("console").stdout.startswith("https://")
        assert "; Secure" in sign_in(web)[0]
        web.has_tls = False
        with pytest.raises(Exception, match="(?i)reset|closed|\\\\x15"):
            web.request("GET", "/")


def test_behind_a_proxy_the_cookie_needs_tls():
    with Web("http.advertise=varve.example:443") as web:
        assert "; Secure" not in sign_in(web)[0]
        assert "; Secure" in sign_in(web, Host="varve.example")[0]


def test_the_console_needs_no_setting():
    with Sidecar() as sidecar:
        link = sidecar.varve("console").stdout.strip()
        assert link.startswith("http://127.0.0.1:")
        assert "<title>varve" in run("curl", "-sfL", "--noproxy", "*", link).stdout


GENERATED = """
import { Api } from './Api.mjs';
const [baseUrl, token] = process.argv.slice(2);
const baseApiParams = { headers: { Authorization: `Bearer ${token}` } };
const { branches } = new Api({ baseUrl, baseApiParams });
console.log((await branches.createBranch('t', { name: 'generated', expires: '2h' })).data.parent);
console.log((await branches.deleteBranch('t', 'generated')).status);
await branches.getBranch('t', 'generated').catch(({ error }) => console.log(error.code));
"""


def test_a_generated_client_creates_and_deletes_a_branch(web, tmp_path):
    generator = shutil.which("swagger-typescript-api")
    if not generator:
        pytest.skip("put npm's swagger-typescript-api on PATH")
    (tmp_path / "api.json").write_bytes(web.request("GET", "/api/v1/openapi.json")[2])
    run(generator, "--path", "api.json", "--js", "--module-name-first-tag", cwd=tmp_path)
    (tmp_path / "Api.js").rename(tmp_path / "Api.mjs")
    (tmp_path / "use.mjs").write_text(GENERATED)
    url = f"http://127.0.0.1:{web.http_port}/api/v1"
    printed = run("node", "use.mjs", url, web.admin, cwd=tmp_path).stdout
    assert printed.split() == ["main", "204", "not_found"]


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_the_examples_give_a_pull_request_a_masked_branch(web, tmp_path, service):
    examples = PREFIX / "share/doc/varve/docs/examples"
    web.main.sql(f"CREATE TABLE {service} AS SELECT 'real' AS name")
    (tmp_path / "mask.sql").write_text(f"UPDATE {service} SET name = 'masked'")
    web.branch(f"t/{service}", "t", "--run", tmp_path / "mask.sql")
    (tmp_path / "ci").mkdir()
    shutil.copy(examples / "varve-branch", tmp_path / "ci")
    (tmp_path / "ci/test").write_text(f'#!/bin/sh\npsql "$DATABASE_URL" -Atc "TABLE {service}"')
    (tmp_path / "ci/test").chmod(0o755)
    environment = {
        "PATH": os.environ["PATH"],
        "VARVE_API": f"http://127.0.0.1:{web.http_port}",
        "VARVE_TOKEN": web.token(f"t/{service}") if CAN_CONFINE else web.admin,
        "VARVE_PARENT": f"t/{service}",
        "CI_MERGE_REQUEST_IID": "12",
        "PR": "12",
    }

    def run_job(job, **more):
        jobs = yaml.safe_load((examples / f"{service}.yml").read_text())
        if service == "github":
            lines = [step["run"] for step in jobs["jobs"][job]["steps"] if "run" in step]
        else:
            lines = jobs[job]["script"]
        script = "\n".join(lines)
        return run("sh", "-ec", script, env={**environment, **more}, cwd=tmp_path, check=False)

    for _ in range(2):
        assert (result := run_job("test")).stdout.split()[-1:] == ["masked"], result.stderr
    for _ in range(2):
        assert run_job("delete-branch").returncode == 0
    web.call("GET", f"{BRANCHES}/pr-12", status=404)
    refused = run_job("test", VARVE_PARENT="t/main", VARVE_TOKEN=web.admin)
    assert refused.returncode != 0 and "not masked" in refused.stderr
