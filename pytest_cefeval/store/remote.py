"""Checks the settings of an `s3://` or `cef` store, and picks its credentials."""

import re
from urllib.parse import urlsplit

from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.store.credentials import GATEWAY, Credentials, StoreOptions, setting
from pytest_cefeval.store.protocol import is_key
from pytest_cefeval.store.s3 import S3Store

_BUCKET = r"[\w.-]{1,255}"
_S3_URL = re.compile(rf"s3://(?P<bucket>{_BUCKET})(?:/+(?P<prefix>.*?)/*)?", re.I | re.A)
_PUBLIC_KEY = re.compile(r"(?:0x)?([0-9a-f]{64})")
_KEY_FLAGS = "--access-key and --secret ($CEF_EVAL_KEY, $CEF_EVAL_SECRET)"
_WAYS_IN = (
    f"Give either {_KEY_FLAGS}, an S3 key issued for the owner's wallet, or the owner's wallet "
    "($CEF_KEYSTORE with $CEF_KEYSTORE_PASSWORD, or $CEF_SECRET_PHRASE)"
)


def open_remote(location: str, options: StoreOptions) -> S3Store:
    endpoint = options.endpoint or setting("CEF_EVAL_ENDPOINT")
    access_key = options.access_key or setting("CEF_EVAL_KEY")
    secret = options.secret or setting("CEF_EVAL_SECRET")
    # A worker is handed the gateway's bucket by its URL, along with a minted key.
    is_gateway = location == GATEWAY or options.minted is not None
    if not is_gateway:
        # boto3 would follow these too. Here they also tell one server's spool from another's.
        endpoint = endpoint or setting("AWS_ENDPOINT_URL_S3") or setting("AWS_ENDPOINT_URL")

    problems = Problems()
    with problems.gather():
        bucket, prefix = (_gateway_bucket(), "") if location == GATEWAY else _split(location)
    with problems.gather():
        endpoint = endpoint and _checked_endpoint(endpoint)
    if bool(access_key) != bool(secret):
        halves = ("--access-key ($CEF_EVAL_KEY)", "--secret ($CEF_EVAL_SECRET)")
        given, missing = halves if access_key else reversed(halves)
        problems.append(f"{missing} is missing: it goes together with {given}, which is set")
    if is_gateway and not endpoint:
        problems.append("the store 'cef' needs the gateway's URL: --endpoint or $CEF_EVAL_ENDPOINT")
    if is_gateway and not (access_key or secret or options.minted or _wallet_is_named()):
        problems.append(_no_credentials(bucket if not problems else "as-<pubkey>"))
    problems.raise_if_any()

    credentials = Credentials(access_key, secret)
    if is_gateway and endpoint:
        from pytest_cefeval.store.gateway import IssuedCredentials, MintedCredentials

        if access_key:
            credentials = IssuedCredentials(endpoint, access_key, secret)
        else:
            credentials = MintedCredentials(endpoint, options.minted)
    return S3Store(bucket, prefix, endpoint=endpoint, credentials=credentials)


def _split(location: str) -> tuple[str, str]:
    found = _S3_URL.fullmatch(location)
    if found and (not found["prefix"] or is_key(found["prefix"])):
        return found["bucket"], found["prefix"] or ""
    shown = re.sub(r"(?<=:/)(/?).*@", r"\1[redacted]@", location).partition("?")[0]
    raise InputError(
        f"the store {shown!r} is not a folder, s3://bucket/prefix or 'cef'; "
        "a server's URL goes in --endpoint, and its keys in --access-key and --secret"
    )


def _gateway_bucket() -> str:
    if named := setting("CEF_EVAL_BUCKET"):
        if not re.fullmatch(_BUCKET, named, re.A):
            raise InputError("--bucket ($CEF_EVAL_BUCKET) must be a bucket's bare name")
        return named
    # The value is never shown: a secret seed looks just like a public key.
    found = _PUBLIC_KEY.fullmatch((setting("CEF_AS_PUBKEY") or "").lower())
    if not found:
        raise InputError(
            "the store 'cef' needs $CEF_AS_PUBKEY, the agent service's public key: 64 hex digits"
        )
    return f"as-{found[1]}"


def _checked_endpoint(endpoint: str) -> str:
    try:
        url = urlsplit(endpoint.strip())
        is_plain = url.hostname and url.port != 0 and "@" not in url.netloc and not url.query
    except ValueError:
        is_plain = False
    if not is_plain or url.scheme not in ("http", "https"):
        raise InputError(
            "--endpoint ($CEF_EVAL_ENDPOINT) must be a URL such as https://host:9000, "
            "with no user, password or query"
        )
    return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"


def _wallet_is_named() -> bool:
    return bool(setting("CEF_KEYSTORE") or setting("CEF_SECRET_PHRASE"))


def _no_credentials(bucket: str) -> str:
    if setting("CEF_DDC_ACCESS_TOKEN"):
        return (
            "$CEF_DDC_ACCESS_TOKEN cannot open dataset storage: it is limited to the agent "
            f"service's registry bucket, while datasets live in the gateway bucket {bucket}, a "
            f"separate DDC bucket, and the token cannot be delegated to the gateway. {_WAYS_IN}"
        )
    return f"the store 'cef' has no credentials. {_WAYS_IN}"
