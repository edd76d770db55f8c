"""The `--cef-*` options of pytest, which `cefeval run` and `cefeval eval` offer too."""

from collections.abc import Callable

_RUN, _EVAL, _BOTH = ("run",), ("eval",), ("run", "eval")


# Not a dataclass: every pytest run imports this, and making one takes a millisecond.
class Flag:
    """An option without its prefix, and which of the two commands offer it."""

    def __init__(
        self,
        name: str,
        metavar: str | None,
        commands: tuple[str, ...],
        help: str,
        parse: Callable[[str], object] = str,
        *,
        repeatable: bool = False,
    ) -> None:
        self.name = name
        self.key = name.replace("-", "_")
        self.metavar = metavar
        self.commands = commands
        self.help = help
        self.parse = parse
        self.repeatable = repeatable


def shard(text: str) -> tuple[int, int]:
    """`I/N`."""
    index, count = text.split("/")
    return int(index), int(count)


FLAGS = (
    Flag("suite", "NAME", (), "Run this suite, by name or path.", repeatable=True),
    Flag("workflow", "ID", _RUN, "The workflow, if there are several."),
    Flag("workflow-version", "VERSION", _RUN, "Run this version, not the live one."),
    Flag("dataset-version", "N", _RUN, "Run this stored version of the dataset.", int),
    Flag("dir", "PATH", _RUN, "The folder that holds the datasets."),
    Flag("target", "TARGET", _RUN, "What to call: module:attribute, or a URL.", repeatable=True),
    Flag("param", "KEY=VALUE", _RUN, "A value of a variant's parameter.", repeatable=True),
    Flag("expect", "[FIELD=]COLUMN", _RUN, "A column that holds an expectation.", repeatable=True),
    Flag("input", "COLUMN", _RUN, "A column that is input; others are metadata.", repeatable=True),
    Flag("columns", "A,B,C", _RUN, "The columns of a table that has no header."),
    Flag("store", "STORE", (), "A folder, s3://bucket/prefix, or cef."),
    Flag("endpoint", "URL", (), "The S3 endpoint."),
    Flag("repeats", "N", _BOTH, "Run each case or cell this many times.", int),
    Flag("concurrency", "N", _RUN, "Dataset runs in flight, in total.", int),
    Flag("timeout-ms", "MS", _BOTH, "The time limit of one run.", int),
    Flag("jobs", "N", _EVAL, "Providers in use at once.", int),
    Flag("keep-repos", None, _EVAL, "Keep the scratch repos."),
    Flag("experiment", "ID", _BOTH, "Create or resume this experiment."),
    Flag("retry-errors", None, _BOTH, "On a resume, also redo failed and timed-out runs."),
    Flag("allow-changes", None, _BOTH, "Resume although the code has changed."),
    Flag("note", "TEXT", _BOTH, "A note to keep with the experiment."),
    Flag("no-judge", None, _RUN, "Run without grading rubrics."),
    Flag("reuse", "ID", _RUN, "Answer model calls from this experiment, latest, or an export."),
    Flag("offline", None, _RUN, "With reuse, send no model call."),
    Flag("shard", "I/N", _BOTH, "Run one part of the experiment, counting from 1.", shard),
    Flag("baseline", "ID", _BOTH, "Compare with an id, latest, or an export.", repeatable=True),
    Flag("fail-under", "[KEY=]VALUE", _BOTH, "Fail if a score is lower.", repeatable=True),
    Flag("fail-on-regression", None, _BOTH, "Fail if the verdict is worse."),
    Flag("max-cost", "USD", _BOTH, "Start no run once this much is spent.", float),
    Flag("stop-early", None, _RUN, "Stop as soon as the verdict is settled."),
    Flag("margin", "SHARE", _RUN, "What counts as no change, for stopping early [0.03].", float),
    Flag("json", "PATH", (), "Write the experiments' metas here."),
    Flag("markdown", "PATH", _BOTH, "Copy report.md here."),
    Flag("html", "PATH", _BOTH, "Copy report.html here."),
)
