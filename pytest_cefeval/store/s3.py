"""A store in an S3 bucket, through boto3, with retries that give up in seconds."""

import base64
import hashlib
import os
import random
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store.credentials import Credential, Credentials
from pytest_cefeval.store.protocol import checked, is_key
from pytest_cefeval.text import clip, printable

CONNECT_TIMEOUT_S = 3.0
READ_TIMEOUT_S = 6.0
NO_RETRY_AFTER_S = 10.0
FIRST_BACK_OFF_S = 0.05
MAX_ATTEMPTS = 7
# A server that asks us to slow down is up, and AWS takes a while to scale a busy prefix.
THROTTLED_FOR_S = 30.0
LONGEST_BACK_OFF_S = 2.0
_MAX_CONNECTIONS = 512
# 409 is S3's answer to a conditional write that overlapped another.
_TRANSIENT_STATUSES = {408, 409, 429, 500, 502, 503, 504}
_KEY_REFUSED_CODES = {"InvalidAccessKeyId", "ExpiredToken", "InvalidToken"}


class S3Failure(StoreError):
    """`status` and `code` are the server's, or 0 and "" if it gave no answer."""

    def __init__(self, message: str, status: int = 0, code: str = "", transient: bool = False):
        super().__init__(message)
        self.status = status
        self.code = code
        self.transient = transient or status in _TRANSIENT_STATUSES or code == "RequestTimeout"
        # Whether an earlier attempt may have taken effect.
        self.retried = False

    def is_worth_retrying(self, attempts: int, elapsed_s: float) -> bool:
        if self.status == 429 or self.code == "SlowDown":
            return elapsed_s < THROTTLED_FOR_S
        return self.transient and attempts < MAX_ATTEMPTS and elapsed_s < NO_RETRY_AFTER_S


class S3Client:
    def __init__(
        self, bucket: str, endpoint: str | None, credentials: Credentials, location: str
    ) -> None:
        self._bucket = bucket
        self._endpoint = endpoint
        self._credentials = credentials
        self._location = location
        self._connected: tuple[Credential | None, Any] = (None, None)
        self._connecting = threading.Lock()

    def call(self, action: str, operation: str, **parameters: Any) -> dict[str, Any]:
        """boto3's reply, its `Body` read. `action` says in errors what was being done."""
        started = time.monotonic()
        retries = 0
        replaced = False
        while True:
            credential = self._credentials.current()
            try:
                return self._attempt(credential, operation, parameters)
            except S3Failure as caught:
                failure = caught
            hint = ""
            if failure.status == 403 or failure.code in _KEY_REFUSED_CODES:
                if not replaced and self._credentials.replace(credential):
                    replaced = True
                    continue
                hint = f"; {self._credentials.give_up()}"
            elif failure.code == "NoSuchBucket":
                hint = "; check the name, or create the bucket first"
            elif failure.is_worth_retrying(retries + 1, time.monotonic() - started):
                back_off_s = min(FIRST_BACK_OFF_S * 2**retries, LONGEST_BACK_OFF_S)
                # Not the module's generator, which a user's target may have seeded.
                time.sleep(back_off_s * random.SystemRandom().uniform(0.5, 1))
                retries += 1
                continue
            reason = printable(clip(credential.redact(str(failure)), 300)).rstrip(".")
            failure.args = (f"cannot {action} in {self._location}: {reason}{hint}",)
            failure.retried = retries > 0
            raise failure from None

    def _attempt(
        self, credential: Credential, operation: str, parameters: dict[str, Any]
    ) -> dict[str, Any]:
        try:
            method = getattr(self._client(credential), operation)
            reply: dict[str, Any] = method(Bucket=self._bucket, **parameters)
            if "Body" in reply:
                reply["Body"] = reply["Body"].read()
        except Exception as error:
            raise _as_failure(error) from None
        # boto3 takes any 200 for success, a proxy's sign-in page included.
        headers = reply["ResponseMetadata"]["HTTPHeaders"]
        if headers.get("content-type", "").startswith("text/html") and "etag" not in headers:
            raise S3Failure("the server answered with a web page; check the endpoint")
        return reply

    def _client(self, credential: Credential) -> Any:
        with self._connecting:
            if self._connected[0] is not credential:
                self._connected = (credential, _connect(self._endpoint, credential))
            return self._connected[1]


def _connect(endpoint: str | None, credential: Credential) -> Any:
    import boto3
    import botocore.session
    from botocore.config import Config
    from botocore.handlers import add_expect_header

    session = botocore.session.get_session()
    # Parsing dates, which nothing here reads, is most of the cost of a listing.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    # `Expect: 100-continue` costs every write a round trip.
    session.unregister("before-call.s3", add_expect_header)
    config = Config(
        connect_timeout=CONNECT_TIMEOUT_S,
        read_timeout=READ_TIMEOUT_S,
        # Retries are ours, because a conditional write must know whether it was retried.
        retries={"total_max_attempts": 1},
        max_pool_connections=_MAX_CONNECTIONS,
        parameter_validation=False,
        signature_version="s3v4",
        s3={"addressing_style": "path"} if endpoint else None,
        # Many S3 servers do not know the checksums that boto3 otherwise adds.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session(botocore_session=session).client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=credential.access_key,
        aws_secret_access_key=credential.secret,
        region_name=credential.region,
        config=config,
    )


def _as_failure(error: Exception) -> S3Failure:
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        said = error.response.get("Error", {})
        code = said.get("Code") or ""
        named = "" if code == str(status) else f" {code}"
        return S3Failure(
            f"HTTP {status}{named}: {said.get('Message') or 'no reason'}", status, code
        )
    if isinstance(error, exceptions.NoCredentialsError):
        return S3Failure(
            "no credentials: give --access-key and --secret ($CEF_EVAL_KEY, $CEF_EVAL_SECRET), "
            "or set up AWS credentials"
        )
    if isinstance(error, exceptions.ReadTimeoutError):
        return S3Failure("the server does not answer", transient=True)
    if isinstance(error, exceptions.ConnectionClosedError):
        return S3Failure("the server hung up", transient=True)
    if isinstance(error, exceptions.EndpointConnectionError | exceptions.ConnectTimeoutError):
        return S3Failure("the server cannot be reached", transient=True)
    if isinstance(error, exceptions.ProxyConnectionError):
        # boto3's message holds the proxy's URL, which may hold a password.
        return S3Failure("the HTTP proxy cannot be reached", transient=True)
    broken = exceptions.HTTPClientError | exceptions.IncompleteReadError | exceptions.SSLError
    return S3Failure(str(error), transient=isinstance(error, broken))


PROBE_KEY = ".cefeval-probe"
_WRITER = "cefeval-writer"


class S3Store:
    """Connects on first use."""

    def __init__(
        self,
        bucket: str,
        prefix: str = "",
        *,
        endpoint: str | None = None,
        credentials: Credentials | None = None,
    ) -> None:
        self.url = f"s3://{bucket}/{prefix}".rstrip("/")
        self.location = f"{self.url} at {endpoint}" if endpoint else self.url
        self._base = prefix.rstrip("/") + "/" if prefix else ""
        self._endpoint = endpoint
        self._credentials = credentials or Credentials()
        self._client = S3Client(bucket, endpoint, self._credentials, self.location)
        self._probed = False
        self._probe_failure: StoreError | None = None
        self._probing = threading.Lock()

    def list(self, prefix: str) -> Sequence[str]:
        return sorted(filter(is_key, self._paths(prefix)))

    def list_level(self, prefix: str) -> Sequence[str]:
        paths = (path.removesuffix("/") for path in self._paths(prefix, Delimiter="/"))
        return [*filter(is_key, paths)]

    def get(self, key: str) -> bytes | None:
        try:
            stored = self._read(checked(key))
        except S3Failure as failure:
            if failure.code == "NoSuchKey":
                return None
            raise
        # SeaweedFS serves a folder as an empty object with an empty ETag.
        return stored["Body"] if stored["Body"] or stored.get("ETag") != '""' else None

    def put(self, key: str, data: bytes) -> None:
        self._write(checked(key), data)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        checked(key)
        if not self._probed:
            self._probe_once()
        return self._create(key, data)

    def check_writable(self) -> None:
        """Some servers ignore `If-None-Match`. On them, writers would overwrite each other."""
        try:
            # The probe stays in the bucket, so one request is enough from then on.
            honoured = not (self._create(PROBE_KEY, b"1") and self._create(PROBE_KEY, b"2"))
        except S3Failure as failure:
            if failure.status != 501:
                raise
            honoured = False
        if not honoured:
            raise StoreError(
                f"{self.location} cannot be used: its server does not honour conditional writes "
                "(If-None-Match: *), so concurrent writers would overwrite each other"
            )
        self._probed = True

    def seconds_since_written(self, key: str) -> float:
        """At least this many, by the server's clock, which gives whole seconds."""
        from email.utils import parsedate_to_datetime

        reply = self._client.call(f"read {key}", "head_object", Key=self._base + checked(key))
        headers = reply["ResponseMetadata"]["HTTPHeaders"]
        now, written = (parsedate_to_datetime(headers[name]) for name in ("date", "last-modified"))
        return (now - written).total_seconds() - 1

    def worker_options(self) -> dict[str, Any]:
        place = {"location": self.url, "endpoint": self._endpoint}
        return place | self._credentials.worker_options()

    def _probe_once(self) -> None:
        earlier_failure = self._probe_failure
        with self._probing:
            # Threads that waited for a probe share its failure, rather than fail one by one.
            if self._probe_failure is not earlier_failure:
                raise StoreError(str(self._probe_failure))
            try:
                if not self._probed:
                    self.check_writable()
            except StoreError as error:
                self._probe_failure = error
                raise

    def _create(self, key: str, data: bytes) -> bool:
        writer = os.urandom(12).hex()
        try:
            self._write(key, data, IfNoneMatch="*", Metadata={_WRITER: writer})
        except S3Failure as failure:
            if failure.status != 412:
                raise
            if not failure.retried or key == PROBE_KEY:
                return False
            # What is in the way may be our own first attempt, whose reply was lost.
            stored = self._read(key)
            metadata = {name.lower(): value for name, value in stored.get("Metadata", {}).items()}
            return bool(stored["Body"] == data and metadata.get(_WRITER, writer) == writer)
        return True

    def _write(self, key: str, data: bytes, **parameters: Any) -> None:
        # A bucket with Object Lock demands a checksum, and this is the one that all servers know.
        digest = hashlib.md5(data, usedforsecurity=False).digest()
        self._client.call(
            "write" if key == PROBE_KEY else f"write {key}",
            "put_object",
            Key=self._base + key,
            Body=data,
            ContentMD5=base64.b64encode(digest).decode(),
            **parameters,
        )

    def _read(self, key: str) -> dict[str, Any]:
        return self._client.call(f"read {key}", "get_object", Key=self._base + key)

    def _paths(self, prefix: str, **parameters: str) -> Iterator[str]:
        folder, slash, _ = prefix.rpartition("/")
        if slash and not is_key(folder):
            return
        parameters["Prefix"] = self._base + prefix
        while True:
            page = self._client.call(f"list {prefix or 'keys'}", "list_objects_v2", **parameters)
            yield from (entry["Key"][len(self._base) :] for entry in page.get("Contents", ()))
            yield from (
                each["Prefix"][len(self._base) :] for each in page.get("CommonPrefixes", ())
            )
            if not page.get("IsTruncated"):
                return
            if "NextContinuationToken" not in page:
                raise StoreError(f"{self.location} cut a listing short and gave no way to go on")
            parameters["ContinuationToken"] = page["NextContinuationToken"]
