"""No process is left behind, and output is bounded."""

import os
import subprocess
import sys

import pytest

from pytest_cefeval.agents import supervisor
from pytest_cefeval.agents.processes import MAX_CAPTURED_BYTES, ProcessError, run_contained
from tests.support.suites import COMMIT, living

# In the background, in a new session, orphaned with an empty environment, and deaf to SIGTERM.
STRAYS = """
sleep 300 & echo $! >> $OUT/pids
setsid sleep 300 & echo $! >> $OUT/pids
(env -i setsid sleep 300 >/dev/null 2>&1 & echo $! >> $OUT/pids)
(trap '' TERM HUP; setsid sleep 300 & echo $! >> $OUT/pids)
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [("true", "ok"), ("sleep 300", "timeout"), ("trap '' TERM; sleep 300", "timeout")],
)
def test_strays_are_gone_before_grading(bench, ending, status):
    pids = bench.out / "pids"
    bench.task.grade = lambda *_: {"clean": True, "alive": len(living(pids))}
    record = bench.run(f"{STRAYS}{COMMIT}; {ending}", timeout_ms=1000)
    assert len(pids.read_text().split()) == 4
    assert (record.cell["status"], record.cell["alive"]) == (status, 0)


def test_a_lost_supervisor_is_our_fault_and_leaves_nothing_either(bench):
    script = "setsid sleep 300 & echo $! $$ > $OUT/pids; kill -9 $PPID; sleep 300"
    record = bench.run(script, agent={"sandbox": False})
    assert "was killed" in record.fault
    assert living(bench.out / "pids") == []


def test_only_marked_processes_are_ended():
    marked, other = (
        subprocess.Popen(
            ["sleep", "300"], env={**os.environ, supervisor.MARKER: f"{os.getpid()}{end}"}
        )
        for end in ("a", "b")
    )
    try:
        assert supervisor.end_strays(f"{os.getpid()}a") == []
        assert (marked.wait(), other.poll()) == (-9, None)
    finally:
        other.kill()
        other.wait()


def test_long_output_keeps_its_start_and_end(tmp_path):
    finished = run_contained(
        ["sh", "-c", "echo first; yes | head -c 50000000; echo last"], tmp_path, 60
    )
    assert finished.ok
    assert finished.stdout.startswith("first\n")
    assert finished.stdout.endswith("last\n")
    assert "bytes left out]" in finished.stdout
    assert len(finished.stdout) < MAX_CAPTURED_BYTES + 100


def test_endless_output_still_times_out(tmp_path):
    finished = run_contained(["sh", "-c", "yes >&2 & cat /dev/zero"], tmp_path, 0.3)
    assert finished.ending == "timeout"
    assert max(len(finished.stdout), len(finished.stderr)) < MAX_CAPTURED_BYTES + 100


def test_no_word_is_cut_in_two(tmp_path):
    program = "print('abcdefghijklmnopq ' * 1000)"
    printed = run_contained([sys.executable, "-c", program], tmp_path, 60, most_bytes=1000).stdout
    assert {word for word in printed.split() if word.isalpha()} == {
        "abcdefghijklmnopq",
        "bytes",
        "left",
    }


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(ProcessError, match="cannot start no-such-program"):
        run_contained(["no-such-program"], tmp_path, 60)
