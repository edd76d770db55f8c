"""Where cells run: their scratch folders and supervisors."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from pytest_cefeval.agents.git import process_isolation
from pytest_cefeval.agents.processes import Supervisor
from pytest_cefeval.agents.scratch import new_run_folder, private_folder, remove_tree


class Workspace:
    def __init__(self, namespace: str, label: str, keep_repos: bool) -> None:
        self.folder = new_run_folder(namespace, label)
        self.keep_repos = keep_repos
        self._lock = threading.Lock()
        self._idle: list[Supervisor] = []
        self._removal: threading.Thread | None = None
        self._closing = contextlib.ExitStack()
        self._closing.enter_context(process_isolation())
        self._closing.callback(self._remove_folder)

    @contextlib.contextmanager
    def supervisor(self) -> Iterator[Supervisor]:
        with self._lock:
            supervisor = self._idle.pop() if self._idle else None
            if supervisor is None or not supervisor.alive:
                supervisor = Supervisor(
                    [private_folder(), *([] if self.keep_repos else [self.folder])]
                )
                self._closing.callback(supervisor.close)
        try:
            yield supervisor
        finally:
            self._idle.append(supervisor)

    def new_folder(self) -> Path:
        """Its name is random: agents see it, and a fixture's id can give the answer away."""
        return Path(tempfile.mkdtemp(prefix="", dir=self.folder))

    def discard(self, folder: Path) -> None:
        """Removing a repo takes longer than copying one, so the next cell does not wait for it."""
        if self.keep_repos:
            return
        with self._lock:
            self._await_removal()
            self._removal = threading.Thread(target=remove_tree, args=[folder], daemon=True)
            self._removal.start()

    def _await_removal(self) -> None:
        if self._removal is not None:
            self._removal.join()

    def close(self) -> None:
        with self._lock:
            self._closing.close()

    def _remove_folder(self) -> None:
        self._await_removal()
        if not (self.keep_repos and any(self.folder.iterdir())):
            remove_tree(self.folder)
