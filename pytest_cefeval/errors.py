"""Errors that users see as a message, with no traceback."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_PROBLEMS_SHOWN = 200
OUT_OF_FILES = "the process ran out of file descriptors; lower the concurrency or raise `ulimit -n`"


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
        """Keep the problems that the block raises, and go on after it."""
        try:
            yield
        except InputError as error:
            self.extend(error.problems)
        except CefError as error:
            self.append(str(error))

    def raise_if_any(self) -> None:
        """Raise all the problems as one `InputError`."""
        if self:
            raise InputError(self)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The exception, then the one that led to it, and so on."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def is_out_of_files(error: BaseException) -> bool:
    """Whether it came of having too many files and sockets open."""
    codes = (errno.EMFILE, errno.ENFILE)
    return any(isinstance(each, OSError) and each.errno in codes for each in causes(error))


def describe_exception(error: BaseException) -> str:
    """`ValueError: why`, for exceptions from users' code, whose `__str__` may itself raise."""
    import traceback

    return "".join(traceback.format_exception_only(error)).strip()
