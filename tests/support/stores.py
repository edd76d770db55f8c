"""Stores with only the protocol's four methods, as a user would write one."""

import threading
import time


class MemoryStore:
    def __init__(self):
        self.values = {}
        self._lock = threading.Lock()

    def list(self, prefix):
        return sorted(key for key in self.values.copy() if key.startswith(prefix))

    def get(self, key):
        return self.values.get(key)

    def put(self, key, data):
        self.values[key] = data

    def put_if_absent(self, key, data):
        with self._lock:
            absent = key not in self.values
            self.values.setdefault(key, data)
        return absent


class Switchable:
    """Passes calls on to `inner` unless `away`, when each fails after `wait_s`."""

    def __init__(self, inner):
        self.inner = inner
        self.away = False
        self.wait_s = 0
        self.failures = 0

    def __getattr__(self, name):
        attribute = getattr(self.inner, name)

        def call(*arguments):
            if self.away:
                self.failures += 1
                time.sleep(self.wait_s)
                raise ConnectionError("gone")
            return attribute(*arguments)

        return call if callable(attribute) else attribute
