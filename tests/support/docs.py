"""Runs the code blocks of a docs page, as a reader would.

A block whose first line is a comment that names a file (`# tests/test_x.py`) is written to that
file; a TOML block is added to the end of it. A ```json, ```csv or ```txt block takes its file
name from the last `code span` before it. `run_page` runs each line of each ```sh block, in order,
and each ```python block that names no file. ```text and ```console blocks are left alone.
"""

import re
import shlex

from tests.support.tools import REPO

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_COMMENT = re.compile(r"# ([\w./-]+\.\w+)\n")


def run_page(sandbox, page, *, replace=None, env=None):
    """Returns what each command printed. `replace` swaps text, such as a URL, in every block."""
    text = (REPO / page).read_text(encoding="utf-8")
    for old, new in (replace or {}).items():
        text = text.replace(old, new)
    ran = []
    for block in _BLOCK.finditer(text):
        language, code = block.groups()
        named = _FILE_COMMENT.match(code)
        if language in ("json", "csv", "txt"):
            sandbox.write(re.findall(r"`([^`\n]+)`", text[: block.start()])[-1], code)
        elif named:
            path = sandbox.root / named[1]
            before = path.read_text() + "\n" if language == "toml" and path.exists() else ""
            sandbox.write(named[1], before + code)
        elif language == "python":
            sandbox.write("docs_block.py", code)
            process = sandbox.start("docs_block", env={**(env or {}), "PYTHONPATH": "."})
            ran.append(sandbox.finish(process).expect())
        elif language == "sh":
            for line in code.splitlines():
                program, *args = shlex.split(line, comments=True)
                ran.append(getattr(sandbox, program)(*args, env=env).expect())
        else:
            assert language in ("text", "console"), f"{page}: a {language} block must name its file"
    return ran
