"""The `--cef-*` options of pytest, which `cefeval run` and `cefeval eval` offer too."""

from collections.abc import Callable

_RUN, _EVAL, _BOTH = ("run",), ("eval",), ("run", "eval")


# Not a dataclass: every pytest run imports this, and making one takes a millisecond.
class Flag:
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
        self.name, self.key, self.metavar = name, name.replace("-", "_"), metavar
        self.commands, self.help, self.parse, self.repeatable = commands, help, parse, repeatable


def shard(text: str) -> tuple[int, int]:
    index, count = text.split("/")
    return int(index), int(count)


FLAGS = (
    Flag("suite", "NAME", (), "Run this suite, by name or path.", repeatable=True),
    Flag("workflow", "ID", _RUN, "The workflow, if there are several."),
    Flag("workflow-version", "VERSION", _RUN, "Run this version, not the live one."),
    Flag("dataset-version", "N", _RUN, "Run this stored version of the dataset.", int),
    Flag("dir", "PATH", _RUN, "The folder that holds the datasets."),
    Flag("target", "TARGET", _RUN, "What to call: module:attribute, or a URL."),
    Flag("expect", "COLUMN", _RUN, "A CSV column that holds an expectation.", repeatable=True),
    Flag("store", "STORE", (), "A folder, s3://bucket/prefix, or cef."),
    Flag("endpoint", "URL", (), "The S3 endpoint."),
    Flag("repeats", "N", _BOTH, "Run each case or cell this many times.", int),
    Flag("concurrency", "N", _RUN, "Dataset runs in flight, in total.", int),
    Flag("timeout-ms", "MS", _BOTH, "The time limit of one run.", int),
    Flag("jobs", "N", _EVAL, "Providers in use at once.", int),
    Flag("keep-repos", None, _EVAL, "Keep the scratch repos."),
    Flag("experiment", "ID", _BOTH, "Create or resume this experiment."),
    Flag("retry-errors", None, _BOTH, "On a resume, also redo failed and timed-out runs."),
    Flag("shard", "I/N", _BOTH, "Run one part of the experiment, counting from 1.", shard),
    Flag("baseline", "ID", _BOTH, "Compare with an id, latest, or an export.", repeatable=True),
    Flag("fail-under", "RATE", _BOTH, "Fail if accuracy, or mean composite, is lower.", float),
    Flag("fail-on-regression", None, _BOTH, "Fail if the verdict is worse."),
    Flag("max-cost", "USD", _BOTH, "Start no run once this much is spent.", float),
    Flag("json", "PATH", (), "Write the experiments' metas here."),
    Flag("markdown", "PATH", _BOTH, "Copy report.md here."),
    Flag("html", "PATH", _BOTH, "Copy report.html here."),
)
