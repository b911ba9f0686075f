"""A proxy that adds to Iceberg's plain REST server what Polaris has.

That is OAuth2 with tokens that expire, a warehouse that leads to a prefix, short pages, and
credentials for S3 that open one table's folder for a while.
"""

import json
import secrets
import time
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from harness.proxy import Answer, Proxy, Request
from harness.s3 import REGION, S3Proxy

CLIENT_ID, CLIENT_SECRET, SCOPE = "linn", "the-secret-of-the-client", "PRINCIPAL_ROLE:ALL"
WAREHOUSE, PREFIX = "sales", "catalogs/sales"
PAGE_SIZE = 2


class Polaris(Proxy):
    def __init__(self, upstream: str, store: S3Proxy, host: str = "127.0.0.1") -> None:
        super().__init__(upstream, host)
        self.store = store
        # How long new tokens and credentials are said to last. They really end at `revoke`, so that
        # a slow machine cannot outlast one by accident.
        self.seconds = 3600
        # Whether each is still valid.
        self.tokens: dict[str, bool] = {}

    def config(self, catalog: str = "lake") -> str:
        """The tables for linn's config file. They hold no key for S3."""
        return (
            f"[catalogs.{catalog}]\ntype = 'rest'\nuri = '{self.url}/api/catalog'\n"
            f"warehouse = '{WAREHOUSE}'\nscope = '{SCOPE}'\n"
            f"client-id = '{CLIENT_ID}'\nclient-secret = '{CLIENT_SECRET}'\n"
            f"[catalogs.{catalog}.storage.s3]\n"
            f"endpoint = '{self.store.url}'\ncredentials = 'anonymous'\n"
        )

    def revoke(self) -> None:
        self.tokens = dict.fromkeys(self.tokens, False)

    def answer(self, request: Request) -> Answer:
        route = request.target.partition("?")[0].removeprefix("/api/catalog/v1/")
        if route == "oauth/tokens":
            return self._sign_in(dict(parse_qsl(request.body.decode())))
        token = request.headers.pop("authorization", "").removeprefix("Bearer ")
        if not self.tokens.get(token):
            return _error(401, "NotAuthorizedException", f"the token {token} is not valid")
        if route == "config" and request.query.get("warehouse") != WAREHOUSE:
            return _error(404, "NotFoundException", "Unable to find warehouse")
        if route != "config" and not route.startswith(f"{PREFIX}/"):
            return _error(400, "BadRequestException", "the prefix is missing")
        query = {key: value for key, value in request.query.items() if not key.startswith("page")}
        target = f"/v1/{route.removeprefix(f'{PREFIX}/')}?{urlencode(query)}"
        answer = super().answer(replace(request, target=target))
        if answer.status != 200 or not answer.body:
            return answer
        body = json.loads(answer.body)
        if route == "config":
            body["overrides"]["prefix"] = PREFIX
        elif "table-uuid" in body.get("metadata", {}) and not is_commit(request):
            self._vend(request, body)
        elif "pageToken" in request.query:
            _page(body, int(request.query["pageToken"] or 0))
        return replace(answer, body=json.dumps(body).encode())

    def _sign_in(self, form: dict[str, str]) -> Answer:
        expected = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "scope": SCOPE}
        if form != expected | {"grant_type": "client_credentials"}:
            return Answer(401, b'{"error": "unauthorized_client"}')
        token = secrets.token_hex(24)
        self.tokens[token] = True
        body = {"access_token": token, "token_type": "bearer", "expires_in": self.seconds}
        return Answer(200, json.dumps(body).encode())

    def _vend(self, request: Request, table: dict[str, Any]) -> None:
        if "vended-credentials" not in request.headers.get("x-iceberg-access-delegation", ""):
            return
        grant = self.store.grant(table["metadata"]["location"])
        table["config"] = {
            "s3.endpoint": self.store.url,
            "s3.path-style-access": "true",
            "client.region": REGION,
        }
        keys = {
            "s3.access-key-id": grant.keys.id,
            "s3.secret-access-key": grant.keys.secret,
            "s3.session-token": grant.keys.token,
            "s3.session-token-expires-at-ms": str(int((time.time() + self.seconds) * 1000)),
        }
        table["storage-credentials"] = [{"prefix": grant.folder, "config": keys}]


def is_commit(request: Request) -> bool:
    return request.body.startswith(b"{") and "requirements" in json.loads(request.body)


def _page(listing: dict[str, Any], start: int) -> None:
    key = "namespaces" if "namespaces" in listing else "identifiers"
    end = start + PAGE_SIZE
    listing["next-page-token"] = str(end) if end < len(listing[key]) else None
    listing[key] = listing[key][start:end]


def _error(status: int, kind: str, message: str) -> Answer:
    body = {"error": {"message": message, "type": kind, "code": status}}
    return Answer(status, json.dumps(body).encode())
