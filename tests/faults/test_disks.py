"""A disk that is really full, or really read-only: a small tmpfs in a private mount namespace."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paid import CONCURRENCY, RUN, PaidProject
from tests.support.sandbox import wait_until
from tests.support.tools import missing, program


class Disk:
    """Mounted at `path` for commands that start with `enter`; the test sees it at `outside`."""

    def __init__(self, path, holder):
        self.path = path
        self.outside = Path(f"/proc/{holder}/root{path}")
        self.enter = [program("nsenter"), f"-t{holder}", "-U", "-m", "--preserve-credentials"]

    def remount(self, options):
        subprocess.run([*self.enter, "mount", "-o", f"remount,{options}", self.path], check=True)

    def fill(self):
        with pytest.raises(OSError, match="No space left"):
            (self.outside / ".filler").write_bytes(bytes(2**23))

    def free(self):
        (self.outside / ".filler").unlink()


class ProjectOnDisk(PaidProject):
    def __init__(self, root, disk):
        super().__init__(root, store=disk.path)
        self.store, self._enter = disk.outside, disk.enter

    def start(self, module, *args, env=None):
        # The sandbox starts Python, which then makes way for the same command in the namespace.
        command = [*self._enter, "env", "-C", self.root, sys.executable, "-P", "-m", module, *args]
        self.write("enter.py", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])")
        return super().start("enter", *command, env={"PYTHONPATH": str(self.root), **(env or {})})


@pytest.fixture
def mount(tmp_path):
    """Gives a project whose store is on a disk of its own, at that path."""
    with contextlib.ExitStack() as cleanup:

        def project_with_store(name):
            path = tmp_path / name
            path.mkdir(parents=True)
            script = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && exec cat'
            command = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, path]
            holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            cleanup.enter_context(holder)
            if not holder.stdout.readline():
                missing("support for user namespaces")
            disk = Disk(path, holder.pid)
            project = ProjectOnDisk(tmp_path / "project", disk)
            cleanup.callback(project.close)
            return project, disk

        yield project_with_store


def run_until(project, accident, *args):
    process = project.start_held(8, *args)
    wait_until(lambda: len(project.runs()) == 8)
    accident()
    project.release()
    finished = project.finish(process)
    assert "most recent call last" not in finished.text
    assert "INTERNALERROR" not in finished.text
    return finished


@pytest.mark.parametrize("args", [(), ("-n", "2")], ids=["one process", "xdist"])
def test_a_full_store_spools_until_there_is_room(mount, args):
    project, disk = mount("shared")
    finished = run_until(project, disk.fill, *args).expect()
    assert "No space left" in finished.out
    waiting = project.cases - len(project.runs())
    assert waiting > 0
    assert f"{waiting} run records wait in the local spool" in finished.out
    assert project.cefeval("upload").code != 0
    disk.free()
    project.cefeval("upload").expect()
    project.assert_whole()
    project.assert_each_called_once()


@pytest.mark.parametrize("args", [(), ("-n", "2")], ids=["one process", "xdist"])
def test_with_the_spool_full_too_it_stops_and_prints_what_was_paid_for(mount, args):
    project, disk = mount("project/.cefeval")
    finished = run_until(project, disk.fill, *args)
    assert finished.code != 0
    assert "No space left" in finished.text
    recorded = project.runs()
    unsaved = project.calls().keys() - recorded.keys()
    assert 0 < len(unsaved) <= CONCURRENCY
    printed = [line for line in finished.out.splitlines() if '"caseId"' in line]
    records = [json.loads(line[line.index("{") :]) for line in printed]
    assert {f"{record['caseId']}.1" for record in records} == unsaved
    disk.free()
    project.pytest(*RUN, *args).expect()
    project.assert_whole()
    assert {project.calls()[name] for name in recorded} == {1}


def test_a_read_only_store_is_refused_before_any_call_but_can_be_read(mount):
    project, disk = mount("shared")
    project.pytest(*RUN).expect()
    disk.remount("ro")
    finished = project.pytest("--cef-dataset", "numbers").expect(4)
    assert "Read-only file system" in finished.text
    assert "most recent call last" not in finished.text
    project.assert_each_called_once()
    for command in (["experiments"], ["show", "trial"]):
        assert "trial" in project.cefeval(*command).expect().out
