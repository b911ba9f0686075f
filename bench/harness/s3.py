"""A bucket on a test's own S3 server, and a proxy for it that also takes temporary credentials."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from harness.proxy import Answer, Proxy, Request, send

REGION = "us-east-1"


@dataclass(frozen=True)
class Keys:
    id: str
    secret: str
    token: str = ""


@dataclass(frozen=True)
class Bucket:
    endpoint: str
    keys: Keys
    name: str = "warehouse"

    @property
    def url(self) -> str:
        return f"s3://{self.name}"

    def config(self, section: str = "storage.s3") -> str:
        """The table for linn's config file."""
        return (
            f"[{section}]\nendpoint = '{self.endpoint}'\nregion = '{REGION}'\n"
            f"access-key-id = '{self.keys.id}'\nsecret-access-key = '{self.keys.secret}'\n"
        )

    def properties(self) -> dict[str, str]:
        """For Iceberg in Java and in Python. With these, neither looks for a key or a region."""
        return {
            "s3.endpoint": self.endpoint,
            "s3.path-style-access": "true",
            "s3.access-key-id": self.keys.id,
            "s3.secret-access-key": self.keys.secret,
            "s3.region": REGION,
            "client.region": REGION,
        }

    def call(self, method: str, key: str = "", query: str = "", body: bytes = b"") -> bytes:
        target = quote(f"/{self.name}/{key}".removesuffix("/")) + (f"?{query}" if query else "")
        request = Request(method, target, {"host": urlsplit(self.endpoint).netloc}, body)
        answer = send(self.endpoint, signed(request, self.keys))
        if answer.status >= 300:
            raise OSError(f"S3 answered {answer.status} to {method} {target}: {answer.body!r}")
        return answer.body

    def objects(self, prefix: str = "") -> dict[str, int]:
        """The size of each, by its key."""
        sizes: dict[str, int] = {}
        while True:
            query = f"prefix={quote(prefix, '')}&marker={quote(max(sizes, default=''), '')}"
            page = ElementTree.fromstring(self.call("GET", query=query))
            for each in page.iterfind("{*}Contents"):
                sizes[each.findtext("{*}Key", "")] = int(each.findtext("{*}Size", ""))
            if page.findtext("{*}IsTruncated") != "true":
                return {key: size for key, size in sizes.items() if not key.endswith("/")}

    def unfinished_uploads(self) -> list[str]:
        page = ElementTree.fromstring(self.call("GET", query="uploads="))
        return [each.findtext("{*}Key", "") for each in page.iterfind("{*}Upload")]


def signed(request: Request, keys: Keys) -> Request:
    headers = request.headers | {
        "x-amz-date": time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()),
        "x-amz-content-sha256": hashlib.sha256(request.body).hexdigest(),
    }
    request = replace(request, headers=headers)
    names = sorted(name for name in headers if name == "host" or name.startswith("x-amz-"))
    headers["authorization"] = _authorization(request, names, keys)
    return request


def _authorization(request: Request, names: Sequence[str], keys: Keys) -> str:
    """AWS's signature version 4, over the headers `names`."""
    when = request.headers["x-amz-date"]
    scope = f"{when[:8]}/{REGION}/s3/aws4_request"
    pairs = sorted((quote(name, ""), quote(value, "")) for name, value in request.query.items())
    canonical = [
        request.method,
        quote(request.path),
        "&".join(f"{name}={value}" for name, value in pairs),
        "".join(f"{name}:{request.headers[name]}\n" for name in names),
        ";".join(names),
        request.headers["x-amz-content-sha256"],
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    signature = f"AWS4{keys.secret}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{when}\n{scope}\n{digest}"):
        signature = hmac.digest(signature, part.encode(), "sha256")
    return (
        f"AWS4-HMAC-SHA256 Credential={keys.id}/{scope}, SignedHeaders={';'.join(names)}, "
        f"Signature={signature.hex()}"
    )


@dataclass
class Grant:
    keys: Keys
    # The URL of the folder that it opens.
    folder: str
    is_valid: bool = True


class S3Proxy(Proxy):
    """`bucket` is the bucket as it is reached through the proxy."""

    def __init__(self, bucket: Bucket, host: str = "127.0.0.1") -> None:
        super().__init__(bucket.endpoint, host)
        self.bucket = replace(bucket, endpoint=self.url)
        self.grants: dict[str, Grant] = {}
        # The codes with which temporary credentials were refused.
        self.refusals: list[str] = []

    def grant(self, folder: str) -> Grant:
        """Temporary credentials, such as STS gives."""
        keys = Keys(f"ASIA{secrets.token_hex(8)}", secrets.token_hex(20), secrets.token_hex(32))
        self.grants[keys.id] = Grant(keys, folder)
        return self.grants[keys.id]

    def revoke(self) -> None:
        """Makes all temporary credentials expire."""
        for grant in list(self.grants.values()):
            grant.is_valid = False

    def answer(self, request: Request) -> Answer:
        said = request.headers.get("authorization", "")
        parts = re.search(r"Credential=(\w+)/.*SignedHeaders=([^,]+),", said)
        if not (parts and (grant := self.grants.get(parts[1]))):
            return super().answer(request)
        if said != _authorization(request, parts[2].split(";"), grant.keys):
            return self._refusal(403, "SignatureDoesNotMatch")
        if request.headers.pop("x-amz-security-token", None) != grant.keys.token:
            return self._refusal(400, "InvalidToken")
        if not grant.is_valid:
            return self._refusal(400, "ExpiredToken")
        if not all(url.startswith(f"{grant.folder}/") for url in _subjects(request)):
            return self._refusal(403, "AccessDenied")
        return super().answer(signed(request, self.bucket.keys))

    def _refusal(self, status: int, code: str) -> Answer:
        self.refusals.append(code)
        return Answer(status, f"<Error><Code>{code}</Code></Error>".encode())


def _subjects(request: Request) -> list[str]:
    """The URLs of what a request reads, lists or changes."""
    url = f"s3:/{request.path}".removesuffix("/")
    if "delete" in request.query:
        keys = ElementTree.fromstring(request.body).iterfind(".//{*}Key")
        return [f"{url}/{key.text}" for key in keys]
    return [f"{url}/{request.query['prefix']}" if "prefix" in request.query else url]
