"""Which version of a workflow is to run, and what runs it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import urlsplit

from pytest_cefeval.config import Project, VersionConfig
from pytest_cefeval.errors import InputError, describe_exception
from pytest_cefeval.results.keys import context_prefix
from pytest_cefeval.runner.threads import resolve
from pytest_cefeval.scoring.result_fields import ResultFields, result_fields_from_graph
from pytest_cefeval.targets.endpoint import is_url
from pytest_cefeval.targets.protocol import FunctionTarget, HostedTarget, Target


@dataclass(frozen=True)
class WorkflowChoice:
    """What the user asked for, over what the config says."""

    version: str | None = None
    # `module:attribute`, a URL, or the object itself.
    target: Any = None
    live: bool | None = None
    result_fields: ResultFields | None = None
    # Besides the configured ones.
    scorers: Sequence[Callable[..., Any]] = ()


class Workflow:
    """Nothing is imported or read until it is asked for."""

    def __init__(self, project: Project, workflow_id: str, choice: WorkflowChoice) -> None:
        self.project = project
        self.choice = choice
        self.id, self._config = project.workflow(workflow_id)
        self.version = choice.version or self._config.version
        # With no live version on file, a target that is named beside a version is that version.
        labelled = self._config.version is None and choice.target is not None
        is_live = labelled or self.version == self._config.version
        self.live = is_live if choice.live is None else choice.live
        self._keys: tuple[str, ...] = ("workflows", self.id)
        self._own: VersionConfig = self._config
        if not self.live:
            self._keys += ("versions", str(self.version))
            self._own = self._config.versions.get(str(self.version)) or VersionConfig()
        self._named: Any = choice.target or self._own.target or self._config.target

    @property
    def has_target(self) -> bool:
        return self._named is not None

    @property
    def target_name(self) -> str:
        """As the meta has it."""
        return name_of_target(self._named)

    @functools.cached_property
    def result_fields(self) -> ResultFields | None:
        if self.choice.result_fields is not None or self._own.graph is None:
            return self.choice.result_fields
        path = self.project.root / self._own.graph
        try:
            return result_fields_from_graph(path.read_bytes())
        except OSError as error:
            place = self.project.place(*self._keys, "graph")
            raise InputError(f"{place}: cannot read {path}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @functools.cached_property
    def target(self) -> Target:
        if self._named is None:
            raise InputError(
                f"workflow {self.id!r} has no target: pass --cef-target module:function, "
                f"or set `target` under [tool.cefeval.workflows.{self.id}]"
            )
        target = self._load()
        if self._needs_pin and target.pin_version is None:
            raise InputError(
                f"{self._place}: {self.target_name} cannot run version {self.version!r}, which is "
                "not the live one: give it a pin_version method, or set `target` under "
                f'[tool.cefeval.workflows.{self.id}.versions."{self.version}"]'
            )
        return target

    @property
    def _place(self) -> str:
        if self.choice.target:
            return "--cef-target" if isinstance(self._named, str) else "target"
        return self.project.place(*(self._keys if self._own.target else self._keys[:2]), "target")

    @property
    def _needs_pin(self) -> bool:
        """Whether the target, left to itself, would run the live version."""
        is_live_target = self._named == self._config.target or self.choice.live is False
        return not self.live and is_live_target

    def _load(self) -> Target:
        found: Any = self._named
        if isinstance(found, str):
            if is_url(found):
                from pytest_cefeval.targets.http import HttpTarget

                return HttpTarget(found, self._config.headers, self._place)
            found = self.project.load(found, self._place)
        try:
            if hasattr(found, "start") and hasattr(found, "wait_for_end"):
                return HostedTarget(cast(Any, found() if inspect.isclass(found) else found))
            return FunctionTarget(found)
        except Exception as error:
            raise InputError(
                f"{self._place}: {self.target_name} must be a function of (input) or "
                f"(input, context), or a WorkflowTarget: {describe_exception(error)}"
            ) from None

    def pin(self, experiment_id: str) -> Callable[[], None] | None:
        """Route the experiment's contexts to this version, if need be. Returns the release."""
        if self.live:
            return None
        pin_version = self.target.pin_version
        if pin_version is None or (self._named == self._own.target and not self._needs_pin):
            return None
        try:
            release = resolve(pin_version(self.version, context_prefix(experiment_id)))
        except Exception as error:
            raise InputError(
                f"{self.target_name} cannot run version {self.version!r}: "
                f"{describe_exception(error)}"
            ) from None
        return (lambda: resolve(release())) if callable(release) else None


def name_of_target(target: Any) -> str:
    """`module:attribute`, or a URL that is safe to show."""
    named = target.func if isinstance(target, functools.partial) else target
    if isinstance(named, str):
        return public_form(named)
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"


def public_form(target: str) -> str:
    """A URL without its credentials and query, which may be secret; anything else as it is."""
    if not is_url(target):
        return target
    url = urlsplit(target)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
