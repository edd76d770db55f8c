"""A store in an S3 bucket."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store.credentials import Credentials
from pytest_cefeval.store.keys import checked, is_key
from pytest_cefeval.store.s3_client import S3Client, S3Failure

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
        self._client.call(f"write {key}", "put_object", Key=self._base + checked(key), Body=data)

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
            self._client.call(
                "write" if key == PROBE_KEY else f"write {key}",
                "put_object",
                Key=self._base + key,
                Body=data,
                IfNoneMatch="*",
                Metadata={_WRITER: writer},
            )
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
