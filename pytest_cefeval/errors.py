"""Errors that users see as a message, with no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_PROBLEMS_SHOWN = 200


class CefError(Exception):
    """Anything that the user can put right."""


class InputError(CefError):
    """Every problem found in options, config, cases or suites. Each names its file and place."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(dict.fromkeys(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        lines = [f"{len(self.problems)} problems:", *self.problems[:MAX_PROBLEMS_SHOWN]]
        if len(self.problems) > MAX_PROBLEMS_SHOWN:
            lines.append(f"and {len(self.problems) - MAX_PROBLEMS_SHOWN} more")
        return "\n  ".join(lines)


class StoreError(CefError):
    """The store could not be opened, read or written."""


class Problems(list[str]):
    """Gathers problems so that they can all be reported at once."""

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.extend(error.problems)
        except CefError as error:
            self.append(str(error))

    def raise_if_any(self) -> None:
        if self:
            raise InputError(self)


def describe_exception(error: BaseException) -> str:
    """`ValueError: why`, for exceptions from users' code, whose `__str__` may itself raise."""
    import traceback

    return "".join(traceback.format_exception_only(error)).strip()
