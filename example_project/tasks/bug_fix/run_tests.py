"""`run_tests.py TESTS RESULT`: writes the share of `test_*` functions that pass in this folder."""

import contextlib
import json
import runpy
import sys
from pathlib import Path

tests_file, result_file = sys.argv[1:]
sys.path.append(".")
tests = [test for name, test in runpy.run_path(tests_file).items() if name.startswith("test_")]
passed = 0
for test in tests:
    with contextlib.suppress(Exception):
        test()
        passed += 1
Path(result_file).write_text(json.dumps(passed / len(tests)))
