"""A sidecar with HTTP, and a client that holds every answer to the API's description."""

import http.client
import json
import re
import ssl
from urllib.parse import urlencode

import jsonschema

from harness import wait_until
from plain import free_port
from routing import Routed


class Web(Routed):
    def __init__(self, *options, host="127.0.0.1"):
        self.http_port, self.has_tls = free_port(), host != "127.0.0.1"
        super().__init__(f"http.listen={host}:{self.http_port}", *options)
        self.called = set()

    def __enter__(self):
        super().__enter__()
        self.description = json.loads(self.request("GET", "/api/v1/openapi.json")[2])
        self.admin = self.token("--admin")
        return self

    def token(self, *words):
        return self.varve("token", "create", *words).stdout.strip()

    def request(self, method, path, body=None, **headers):
        link = http.client.HTTPConnection("127.0.0.1", self.http_port, 60)
        if self.has_tls:
            trusting = ssl._create_unverified_context()
            link = http.client.HTTPSConnection("127.0.0.1", self.http_port, context=trusting)
        try:
            link.request(method, path, body, headers)
            answer = link.getresponse()
            return answer.status, answer.headers, answer.read()
        finally:
            link.close()

    def hold_to(self, schema, value):
        jsonschema.validate(value, {**schema, "components": self.description["components"]})

    def call(self, method, path, body=None, token=None, status=None, **query):
        """Returns the answer's JSON. Unless `status` is given, it must be a success."""
        got, self.headers, text = self.request(
            method,
            f"/api/v1{path}?{urlencode(query)}",
            None if body is None else json.dumps(body),
            Authorization=f"Bearer {token or self.admin}",
        )
        assert got == status if status else got < 300, text
        (operation,) = [
            item[method.lower()]
            for pattern, item in self.description["paths"].items()
            if re.fullmatch(re.sub(r"{\w+}", "[^/]+", pattern), path)
        ]
        response = operation["responses"][str(got) if got < 300 else "default"]
        if "$ref" in response:
            response = self.description["components"]["responses"][response["$ref"].split("/")[-1]]
        if got < 300:
            self.called.add(operation["operationId"])
        if "content" not in response:
            assert not text
            return None
        self.hold_to(response["content"]["application/json"]["schema"], json.loads(text))
        return json.loads(text)

    def outcome(self, operation, token=None):
        def ended():
            now = self.call("GET", f"/operations/{operation['id']}", token=token)
            return now["state"] != "running" and now

        return wait_until(ended, "the operation has ended")

    def operate(self, method, path, body=None, token=None, result=None):
        """Returns the result of a long operation, which must fit the schema of that name."""
        ended = self.outcome(self.call(method, path, body, token, 202), token)
        assert ended["state"] == "succeeded", ended
        if result:
            self.hold_to({"$ref": f"#/components/schemas/{result}"}, ended["result"])
        return ended["result"]
