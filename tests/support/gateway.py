"""A stand-in for the CEF storage gateway: checks wallet and S3 signatures, then asks MinIO."""

import contextlib
import json
import re
import secrets
import time
from datetime import UTC, datetime

import nacl.exceptions
import nacl.signing
import sr25519
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.proxy import Proxy, reply, s3_error
from tests.support.s3 import ACCESS_KEY, SECRET
from tests.support.tools import REPO

WALLETS = REPO / "tests/store/wallets"
FACTS = json.loads((WALLETS / "facts.json").read_bytes())
AGENT_SERVICE = "5e" * 32
REGION = "cef-test-1"
_AUTHORIZATION = re.compile(r"Credential=([^/]+)/.*SignedHeaders=([^,]+), Signature=(\w+)")


def is_signed(key_type, public_key, message, signature):
    if key_type == "sr25519":
        with contextlib.suppress(ValueError):
            return sr25519.verify(signature, message, public_key)
    if key_type == "ed25519":
        with contextlib.suppress(nacl.exceptions.BadSignatureError, ValueError):
            return nacl.signing.VerifyKey(public_key).verify(message, signature) == message
    return False


def keystore_env(key_type="ed25519"):
    path = WALLETS / f"{key_type}.json"
    return {"CEF_KEYSTORE": str(path), "CEF_KEYSTORE_PASSWORD": FACTS["password"]}


class Gateway(Proxy):
    def __init__(self, bucket):
        super().__init__(bucket.endpoint)
        self.lifetime_s = 3600
        # The wallets that have made the gateway their proxy.
        self.registered = {FACTS[key_type]["publicKey"] for key_type in ("ed25519", "sr25519")}
        # Access key -> (secret, expiry, wallet).
        self.keys = {}
        self.mints = []
        self.refusals = 0
        self._bucket = bucket

    @property
    def env(self):
        return {"CEF_AS_PUBKEY": f"0x{AGENT_SERVICE}", "CEF_EVAL_ENDPOINT": self.endpoint}

    def issue(self, wallet):
        key, secret = f"KEY{secrets.token_hex(8)}", secrets.token_hex(20)
        self.keys[key] = (secret, time.time() + self.lifetime_s, wallet)
        return key, secret

    def answer(self, request):
        if request.target == "/auth/info":
            return _json(gateway_public_key="0x" + "11" * 32, region=REGION, cluster_id="0x01")
        return self._auth(request) if request.target.startswith("/auth/") else self._s3(request)

    def _auth(self, request):
        wallet, signature = request.headers["x-public-key"], request.headers["x-signature"]
        key_type = request.headers["x-signature-type"]
        if not (
            re.fullmatch("0x[0-9a-f]{64}", wallet)
            and re.fullmatch("[0-9a-f]{128}", signature)
            and is_signed(
                key_type, bytes.fromhex(wallet[2:]), request.body, bytes.fromhex(signature)
            )
        ):
            return reply(401, b"bad signature")
        if (request.method, request.target) == ("GET", "/auth/status"):
            return _json(gateway_proxy_registered=wallet in self.registered)
        key, secret = self.issue(wallet)
        self.mints.append({**json.loads(request.body), "wallet": wallet, "secret": secret})
        expiry = datetime.fromtimestamp(self.keys[key][1], UTC).isoformat().replace("+00:00", "Z")
        return _json(access_key_id=key, secret_access_key=secret, region=REGION, expires_at=expiry)

    def _s3(self, request):
        key, signed, signature = _AUTHORIZATION.search(request.headers["authorization"]).groups()
        secret, expiry, wallet = self.keys.get(key, ("", 0, None))
        if (
            expiry < time.time()
            or wallet not in self.registered
            or signature != _signature(request, signed, Credentials(key, secret))
        ):
            self.refusals += 1
            return s3_error(403, "InvalidAccessKeyId", f"{key} is not valid")
        if not re.match(f"/as-{AGENT_SERVICE}[/?]", request.target):
            return s3_error(404, "NoSuchBucket")
        # MinIO refuses a bucket name as long as the gateway's.
        request.target = request.target.replace(f"as-{AGENT_SERVICE}", self._bucket.name, 1)
        onward = _as_botocore(request, signed)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET), "s3", "us-east-1").add_auth(onward)
        request.headers |= {name.lower(): value for name, value in onward.headers.items()}
        return None


def _json(**fields):
    return reply(200, json.dumps(fields).encode())


def _as_botocore(request, signed):
    headers = {name: request.headers[name] for name in signed.split(";")}
    url = f"http://{request.headers['host']}{request.target}"
    return AWSRequest(request.method, url, headers, request.body)


def _signature(request, signed, credentials):
    seen = _as_botocore(request, signed)
    seen.context["timestamp"] = request.headers["x-amz-date"]
    signer = S3SigV4Auth(credentials, "s3", REGION)
    return signer.signature(signer.string_to_sign(seen, signer.canonical_request(seen)), seen)
