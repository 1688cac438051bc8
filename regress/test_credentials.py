"""Each source of credentials for S3. Amazon's services are mocks on loopback."""

import datetime
import http.server
import json
import re
import threading
from urllib.parse import parse_qs

import pytest

from buckets import CREDENTIALS, KEY_ID, SECRET, Forwarder, refusal, unstarted
from harness import wait_until

ROLE = "arn:aws:iam::123456789012:role/a+b"


class Issuer(http.server.ThreadingHTTPServer):
    """STS, a container's agent and an instance's metadata, which give out MinIO's sessions."""

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), Desk)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sts, self.issued, self.is_down = minio.client("sts"), [], False
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def issue(self):
        name = f"s{len(self.issued)}"
        session = self.sts.assume_role(RoleArn=ROLE, RoleSessionName=name)["Credentials"]
        end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=4)
        self.issued.append(session["AccessKeyId"])
        return {**session, "Token": session["SessionToken"], "Expiration": end.isoformat()}


class Desk(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        roles = "/latest/meta-data/iam/security-credentials/"
        has_token = self.headers["X-aws-ec2-metadata-token"] == "imds"
        if (self.command, self.path) == ("PUT", "/latest/api/token"):
            return self.headers["X-aws-ec2-metadata-token-ttl-seconds"] and "imds"
        if self.server.is_down:
            return None
        if has_token and self.path == roles:
            return "app"
        if has_token and self.path == roles + "app" or self.headers["Authorization"] == "a+b":
            return json.dumps({"Version": 1, **self.server.issue()})
        if form.get("WebIdentityToken") == ["a+b"] and form["RoleArn"] == [ROLE]:
            fields = "".join(f"<{k}>{v}</{k}>" for k, v in self.server.issue().items())
            call = form["Action"][0]
            result = f"<{call}Result><Credentials>{fields}</Credentials></{call}Result>"
            return f"<{call}Response>{result}</{call}Response>"
        return None

    def do_GET(self):
        body = self.answer()
        self.send_response(200 if body else 403)
        self.end_headers()
        self.wfile.write((body or "").encode())

    do_PUT = do_POST = do_GET


def set_up(source, url, folder):
    token, config = folder / "token", folder / "config"
    token.write_text("a+b\n")
    fetch = f"urlopen(Request('{url}', headers={{'Authorization': 'a+b'}})).read().decode()"
    (folder / "a b.py").write_text(f"from urllib.request import *\nprint({fetch})")
    config.write_text(f'[profile p]\ncredential_process = /usr/bin/python3 "{folder}/a b.py"\n')
    return {
        "process": {"CONFIG_FILE": config, "PROFILE": "p"},
        "web": {"WEB_IDENTITY_TOKEN_FILE": token, "ROLE_ARN": ROLE, "ENDPOINT_URL_STS": url},
        "container": {
            "CONTAINER_CREDENTIALS_FULL_URI": url + "/v1",
            "CONTAINER_AUTHORIZATION_TOKEN_FILE": token,
        },
        "instance": {"EC2_METADATA_SERVICE_ENDPOINT": url + "/", "EC2_METADATA_DISABLED": "false"},
    }[source]


@pytest.mark.parametrize("source", ["process", "web", "container", "instance"])
def test_credentials_are_found_and_renewed(s3, source):
    used = set()

    class Noting(Forwarder):
        def answer(self, headers, body):
            used.add(re.search(r"Credential=(\w+)", headers["Authorization"])[1])
            return super().answer(headers, body)

    with Issuer(s3.minio) as issuer, unstarted(s3, s3.proxy(Noting)[1]) as sidecar:
        for name in CREDENTIALS:
            del sidecar.environment[name]
        for name, value in set_up(source, issuer.url, sidecar.root).items():
            sidecar.environment[f"AWS_{name}"] = str(value)
        sidecar.up()
        sidecar.init("t")

        def syncs():
            return sidecar.varve("sync", check=False).returncode == 0

        wait_until(lambda: sidecar.varve("sync") and len(used) > 1, "it has renewed them")
        assert used <= set(issuer.issued)
        issuer.is_down = True
        wait_until(lambda: not syncs(), "they have expired")
        assert "403" in sidecar.json("status")["bucket"]["problem"]
        issuer.is_down = False
        wait_until(syncs, "it has new ones")


def test_a_profile_that_cannot_be_used_is_not_passed_over(s3):
    with Issuer(s3.minio) as issuer, unstarted(s3) as sidecar:
        for name in CREDENTIALS:
            del sidecar.environment[name]
        config = sidecar.root / "config"
        sidecar.environment.update(
            AWS_CONFIG_FILE=str(config),
            AWS_CONTAINER_CREDENTIALS_FULL_URI=issuer.url,
            AWS_CONTAINER_AUTHORIZATION_TOKEN="a+b",
        )
        for line, said in [
            ("sso_session = work", "export-credentials"),
            ("credential_process = echo hunter2", "no credentials in the form"),
            ("credential_process = exit 3", "status 3"),
        ]:
            config.write_text(f"[default]\n{line}\n")
            assert said in (error := refusal(sidecar)) and "hunter2" not in error
        assert not issuer.issued


def test_credentials_come_from_variables_or_the_shared_file(s3):
    session = s3.minio.client("sts").assume_role(
        RoleArn="arn:minio:iam:::role/x", RoleSessionName="test"
    )
    with unstarted(s3) as sidecar:
        environment = sidecar.environment
        environment["AWS_SECRET_ACCESS_KEY"] = "wrong"
        assert "refuses our credentials" in refusal(sidecar)

        environment["AWS_ACCESS_KEY_ID"] = session["Credentials"]["AccessKeyId"]
        environment["AWS_SECRET_ACCESS_KEY"] = session["Credentials"]["SecretAccessKey"]
        assert "refuses our credentials" in refusal(sidecar)
        environment["AWS_SESSION_TOKEN"] = session["Credentials"]["SessionToken"]
        sidecar.up()
        sidecar.varve("down")

        for name in *CREDENTIALS, "AWS_SESSION_TOKEN":
            del environment[name]
        assert "no credentials" in refusal(sidecar)
        shared = sidecar.root / "credentials"
        shared.write_text(
            "[default]\r\naws_access_key_id=a\r\naws_secret_access_key=b\r\n\r\n# Ours.\r\n"
            f"[ours]\r\naws_access_key_id = {KEY_ID}\r\naws_secret_access_key = {SECRET}\r\n"
            "[session]\n  aws_access_key_id = {AccessKeyId}\n  aws_session_token = {SessionToken}\n"
            "  aws_secret_access_key = {SecretAccessKey}\n".format(**session["Credentials"])
        )
        environment.update(AWS_SHARED_CREDENTIALS_FILE=str(shared), AWS_PROFILE="ours")
        sidecar.up()
        assert SECRET not in sidecar.log() + sidecar.varve("status").stdout
        sidecar.varve("down")
        environment["AWS_PROFILE"] = "x" * 49
        assert "more than 48 characters" in refusal(sidecar)
        environment["AWS_PROFILE"] = "session"  # Its token is on a line of some 400 bytes.
        sidecar.up()
