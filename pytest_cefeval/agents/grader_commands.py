"""The sandbox of the commands that a task's `grade` runs, and the record of what they print."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from pytest_cefeval.agents.git import neutral_config
from pytest_cefeval.agents.home import Home
from pytest_cefeval.agents.sandbox import Sandbox, named_paths, paths_in

# pytest reads these in the folders above a test file, and stops if it cannot.
_PYTEST_FILES = (
    *("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"),
    *("conftest.py", "__init__.py"),
)
_current: ContextVar["GraderCommands | None"] = ContextVar("grader_commands", default=None)
_by_cell: dict[Path, "GraderCommands"] = {}


class GraderCommands:
    """Made before the cell is prepared, to tell the task's temporary folders from older ones."""

    def __init__(
        self, cell: Path, project_root: Path, new_home: Callable[[Path], Home] = Home
    ) -> None:
        self.output: list[str] = []
        self._sandbox: Sandbox | None = None
        self._cell = cell
        self._project_root = project_root
        self._temporary = Path(tempfile.gettempdir())
        self._older_temporaries = set(os.listdir(self._temporary))
        self._new_home = new_home
        self._home: Home | None = None

    @staticmethod
    def current(cwd: Path) -> "GraderCommands | None":
        """Those of the cell being graded. A thread that `grade` starts is known by its `cwd`."""
        by_folder = (_by_cell.get(folder) for folder in cwd.parents)
        return _current.get() or next(filter(None, by_folder), None)

    @contextlib.contextmanager
    def active(self, sandbox: Sandbox | None) -> Iterator[None]:
        """While this lasts, `run_contained` keeps to `sandbox`, and adds to `output`."""
        self._sandbox = sandbox
        token = _current.set(self)
        _by_cell[self._cell] = self
        try:
            yield
        finally:
            del _by_cell[self._cell]
            _current.reset(token)

    @property
    def home(self) -> Home:
        """Not the agent's, where it could have left settings for the tools that grade it."""
        if self._home is None:
            self._home = self._new_home(Path(tempfile.mkdtemp(prefix="grader-", dir=self._cell)))
        return self._home

    def environment(self, asked: Mapping[str, str]) -> dict[str, str]:
        """With a HOME and TMPDIR that can be written, unless the grader has chosen its own."""
        return self.home.environment(asked) | _chosen(asked)

    def sandbox_for(
        self, argv: Sequence[str], cwd: Path, environment: Mapping[str, str]
    ) -> Sandbox | None:
        """Allows the cell, the program, and the paths that the grader names."""
        if (sandbox := self._sandbox) is None:
            return None
        values = _chosen(environment).values()
        named = [cwd, *named_paths(argv), *(path for value in values for path in paths_in(value))]
        if program := shutil.which(argv[0]):
            named.append(Path(program).absolute())
        readable = [*self.home.readable, neutral_config()]
        writable = [self._cell, *self.home.writable]
        listable: list[Path] = []
        # What lies in the cell is allowed already, and may be a link that the agent made.
        for path in (path for path in named if not path.is_relative_to(self._cell)):
            if own := self._graders_temporary(path):
                writable.append(own)
            elif path.resolve() not in (self._temporary.resolve(), Path.home(), Path("/")):
                readable += sandbox.installation(path)
                above = [each for each in path.parents if each.is_relative_to(self._project_root)]
                listable += above[-1:]
                readable += (folder / name for folder in above for name in _PYTEST_FILES)
        sandbox = sandbox.allowing("list", listable).allowing("read", readable)
        return sandbox.allowing("write", writable)

    def _graders_temporary(self, path: Path) -> Path | None:
        """The temporary file or folder around `path`, if it is newer than the cell."""
        if self._temporary not in path.parents:
            return None
        name = path.relative_to(self._temporary).parts[0]
        return None if name in self._older_temporaries else self._temporary / name


def _chosen(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if value != os.environ.get(name)}
