"""A real S3 server on loopback. The `bucket` fixture is a new, empty bucket on it."""

import contextlib
import dataclasses
import functools
import http.client
import json
import socket
import subprocess
import uuid
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

import pytest

from tests.support.proxy import Proxy
from tests.support.sandbox import wait_until
from tests.support.tools import program

ACCESS_KEY = "throwaway-key"
SECRET = "throwaway-secret-4f1c"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclasses.dataclass(frozen=True)
class Bucket:
    endpoint: str
    name: str

    @property
    def location(self):
        return f"s3://{self.name}"

    @property
    def env(self):
        """Makes this the store of a `pytest` or `cefeval` subprocess."""
        return {
            "CEF_EVAL_STORE": self.location,
            "CEF_EVAL_ENDPOINT": self.endpoint,
            "CEF_EVAL_KEY": ACCESS_KEY,
            "CEF_EVAL_SECRET": SECRET,
        }

    @property
    def client(self):
        return _client(self.endpoint)

    def open(self, root, prefix=""):
        from pytest_cefeval.store.opening import StoreOptions, open_store

        options = StoreOptions(f"{self.location}/{prefix}", self.endpoint, ACCESS_KEY, SECRET)
        return open_store(options, None, root)

    def through(self, proxy):
        return dataclasses.replace(self, endpoint=proxy.endpoint)

    # What follows uses plain boto3, so that tests do not check the store with itself.

    def keys(self, pattern="*"):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        keys = (entry["Key"] for page in pages for entry in page.get("Contents", []))
        return [key for key in keys if fnmatchcase(key, pattern)]

    def read(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def write(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def metas(self):
        metas = [json.loads(self.read(key)) for key in self.keys("*/experiments/*/meta.json")]
        return sorted(metas, key=lambda meta: (meta["createdAt"], meta["id"]))

    def records(self, experiment_id="*"):
        """Run records by `<caseId>.<repeat>`."""
        keys = self.keys(f"*/experiments/{experiment_id}/runs/*.json")
        return {PurePosixPath(key).stem: json.loads(self.read(key)) for key in keys}


@functools.cache
def _client(endpoint):
    import boto3

    return boto3.Session(ACCESS_KEY, SECRET, region_name="us-east-1").client(
        "s3", endpoint_url=endpoint
    )


def new_bucket(endpoint):
    made = Bucket(endpoint, f"test-{uuid.uuid4().hex[:12]}")
    made.client.create_bucket(Bucket=made.name)
    return made


@contextlib.contextmanager
def running_minio(folder):
    """Yields the endpoint."""
    binary = program("minio", "minio/bin")
    address = f"127.0.0.1:{free_port()}"
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    log = folder / "minio.log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            [binary, "server", "--quiet", "--address", address, folder / "data"],
            env=environment,
            stdout=output,
            stderr=output,
        )

    def is_ready():
        assert server.poll() is None, log.read_text()
        with (
            contextlib.suppress(OSError),
            contextlib.closing(http.client.HTTPConnection(address, timeout=5)) as connection,
        ):
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200

    try:
        wait_until(is_ready)
        yield f"http://{address}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(minio):
    return new_bucket(minio)


@pytest.fixture
def proxy(minio):
    """Stands in front of the server for `bucket.through(proxy)`."""
    with Proxy(minio) as running:
        yield running
