"""People who work on the dataset `d` of the workflow `wf`, each in a folder of their own."""

import json
import threading

from pytest_cefeval.datasets import api
from pytest_cefeval.datasets.local import load_dataset
from pytest_cefeval.datasets.selection import select_cases
from pytest_cefeval.store.opening import adopt_store
from tests.support.stores import MemoryStore

PREFIX = "workflows/wf/datasets/d/"


class Killed(BaseException):
    """Stands for kill -9: the store takes no write after it."""


class WatchedStore(MemoryStore):
    """Logs each call, and runs `before_write(key)` ahead of each write."""

    overlap = 1

    def __init__(self):
        super().__init__()
        self.calls = []
        self.before_write = lambda key: None

    def list(self, prefix):
        self.calls.append(("list", prefix))
        return super().list(prefix)

    def get(self, key):
        self.calls.append(("get", key))
        return super().get(key)

    def put(self, key, data):
        self.before_write(key)
        super().put(key, data)

    def put_if_absent(self, key, data):
        self.before_write(key)
        return super().put_if_absent(key, data)

    def once_before(self, key_end, action):
        """Lets a rival act between our reading and our writing."""

        def hook(key):
            if key.endswith(key_end):
                self.before_write = lambda key: None
                action()

        self.before_write = hook

    def die_after(self, writes):
        left = iter(range(writes))

        def hook(key):
            if next(left, None) is None:
                raise Killed

        self.before_write = hook

    def revisions_read(self):
        return [key for call, key in self.calls if call == "get" and "/r" in key[len(PREFIX) :]]

    def json(self, key):
        return json.loads(self.values[PREFIX + key])

    def write(self, key, document):
        self.values[PREFIX + key] = json.dumps(document, indent=1).encode()


def together(*functions):
    """Calls them at the same moment, and returns what each returned or raised."""
    results, barrier = [None] * len(functions), threading.Barrier(len(functions))

    def call(index):
        barrier.wait()
        try:
            results[index] = functions[index]()
        except Exception as error:
            results[index] = error

    threads = [threading.Thread(target=call, args=(i,)) for i in range(len(functions))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


class Person:
    def __init__(self, root, store, *, is_default=False):
        self.datasets, self.folder = root / "datasets", root / "datasets" / "d"
        self.opened = adopt_store(store, root)
        self.opened.is_default = is_default
        self.stored = api.stored_dataset(self.opened, "wf", "d")

    def path(self, case_id):
        return self.folder / "cases" / f"{case_id}.json"

    def write(self, **inputs):
        for case_id, value in inputs.items():
            self.path(case_id).parent.mkdir(parents=True, exist_ok=True)
            self.path(case_id).write_text(json.dumps({"id": case_id, "input": value}))
        return self

    def write_header(self, **header):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "header.json").write_text(json.dumps(header))
        return self

    def remove(self, case_id):
        self.path(case_id).unlink()
        return self

    def inputs(self):
        paths = self.folder.glob("cases/*.json")
        return {path.stem: json.loads(path.read_bytes())["input"] for path in paths}

    def files(self):
        return {path: path.read_bytes() for path in self.datasets.rglob("*") if path.is_file()}

    def pull(self, **flags):
        return api.pull_dataset(self.opened, "wf", "d", self.datasets, **flags)

    def push(self, **flags):
        return api.push_dataset(self.opened, "wf", "d", self.datasets, **flags)

    def archive(self, *case_ids, undo=False):
        return api.archive_cases(self.opened, "wf", "d", case_ids, undo=undo)

    def local(self):
        return load_dataset(self.folder) if self.folder.exists() else None

    def select(self, version=None):
        return select_cases(self.stored, self.local(), version)

    def run(self, experiment_id="e"):
        return self.select().freeze(experiment_id)


def live_inputs(store):
    """The working set, read without the product."""
    inputs, gone = {}, set()
    for key in sorted(store.values, key=lambda key: (len(key), key)):
        parts = key.removeprefix(PREFIX).removesuffix(".json").split("/")
        document = json.loads(store.values[key])
        if parts[0] == "cases" and parts[2] != "deleted":
            inputs[parts[1]] = document["input"]
        elif parts[0] in ("cases", "archived") and document.get("deleted") is not False:
            gone.add(parts[1])
    return {case_id: value for case_id, value in inputs.items() if case_id not in gone}


FORMATS = (".jsonl", ".json", ".yaml", ".csv", ".tsv", ".xlsx", ".parquet", ".jsonl.gz", ".csv.gz")


def save_rows(path, rows):
    """As the usual library for that format would."""
    import pandas
    import yaml

    frame = pandas.DataFrame(rows)
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    savers = {
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        ".json": lambda: frame.to_json(path, orient="records", indent=1),
        ".yaml": lambda: path.write_text(yaml.dump(rows, Dumper=dumper, sort_keys=False)),
        ".csv": lambda: frame.to_csv(path),
        ".tsv": lambda: frame.to_csv(path, sep="\t", index=False),
        ".xlsx": lambda: frame.to_excel(path),
        ".parquet": lambda: frame.to_parquet(path),
    }
    savers[path.suffixes[0]]()
    return path
