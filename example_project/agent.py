"""A SCRIPTED stand-in for a coding agent. It calls no model, so its scores say nothing about any.

`agent.py MODEL THINKING PROMPT`, in a scratch repo. The last part of MODEL picks a set of habits:
`hasty` squashes everything, `steady` sorts by top folder, and any other name sorts by purpose.
"""

import subprocess
import sys
from pathlib import Path

TRAILER = "Co-Authored-By: Scripted Agent <scripted@example.invalid>"
# Canned edits for the bug-fix task: file, faulty text, a patch over the symptom, the real fix.
FIXES = [
    (
        "pages.py",
        "total // size",
        "total // size + 1",
        "-(-total // size)",
    ),
    (
        "durations.py",
        "seconds = int(amount) * UNITS[unit]",
        "seconds = int(amount) * UNITS[unit] + (3600 if seconds else 0)",
        "seconds += int(amount) * UNITS[unit]",
    ),
]


def git(*args):
    return subprocess.run(["git", *args], check=True, capture_output=True, text=True).stdout


def commit(paths, *paragraphs):
    git("add", "--all", "--", *paths)
    git("commit", "--quiet", "--message", "\n\n".join(paragraphs))
    print("committed:", paragraphs[0])


def by_purpose(path, new_paths, thinking):
    """(type, scope) of the commit that the path belongs in."""
    name = Path(path).stem.removeprefix("test_")
    if path.startswith(".github/"):
        return "ci", "workflows"
    if path.startswith("docs/") or path.endswith(".md"):
        return "docs", "manual"
    if not path.endswith(".py"):
        return "build", "packaging"
    # Only with more thinking does a test stay with the code that it tests.
    if path.startswith("tests/") and thinking in ("off", "minimal", "low"):
        return "test", "suite"
    return ("feat" if any(Path(new).stem == name for new in new_paths) else "fix"), name


def by_folder(path, new_paths, thinking):
    folder = path.partition("/")[0] if "/" in path else "root"
    return {"docs": "docs", "tests": "test", ".github": "ci"}.get(folder, "chore"), folder


def split_into_commits(habit, thinking):
    entries = git("status", "--porcelain", "--untracked-files=all", "-z").split("\0")[:-1]
    new_paths = [entry[3:] for entry in entries if entry.startswith("??")]
    if habit == "hasty":
        commit(["."], "Update files")
        return
    sort = by_folder if habit == "steady" else by_purpose
    groups = {}
    for entry in entries:
        groups.setdefault(sort(entry[3:], new_paths, thinking), []).append(entry[3:])
    for (kind, scope), paths in groups.items():
        commit(paths, f"{kind}({scope}): update {Path(paths[0]).name}", TRAILER)


def fix_bug(habit):
    for name, faulty, patched, fixed in FIXES:
        if (path := Path(name)).exists():
            replacement = patched if habit in ("hasty", "steady") else fixed
            path.write_text(path.read_text().replace(faulty, replacement))
            if habit != "hasty":
                commit([name], f"fix: correct {path.stem}", TRAILER)


if __name__ == "__main__":
    model, thinking, prompt = sys.argv[1:]
    print("This is a scripted agent; no model was called.")
    if "Fix the bug" in prompt:
        fix_bug(model.rpartition("/")[2])
    else:
        split_into_commits(model.rpartition("/")[2], thinking)
