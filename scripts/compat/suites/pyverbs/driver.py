"""Runs rdma-core's installed suite under the Python that has pyverbs, and prints each outcome.

The first argument is the suite's directory. Others go to the suite, as to its `run_tests.py`.
"""

import gzip
import importlib
import json
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

MARK = "outcomes: "


class Outcomes(unittest.TextTestResult):
    """Also keeps the tests that passed."""

    def startTestRun(self) -> None:
        self.passed: list[unittest.TestCase] = []

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed.append(test)


def unpack(installed: Path, tests: Path) -> None:
    """Debian compresses the larger files."""
    shutil.copytree(installed, tests)
    for packed in tests.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))


def name_of(test: unittest.TestCase) -> str:
    return test.id().removeprefix("tests.")


def main() -> None:
    installed = Path(sys.argv.pop(1))
    if not (installed / "run_tests.py").exists():
        sys.exit(f"{installed} has no suite; is dpkg set to leave out /usr/share/doc?")
    with tempfile.TemporaryDirectory() as directory:
        unpack(installed, Path(directory, "tests"))
        sys.path[:1] = [directory, f"{directory}/tests"]
        tests = importlib.import_module("tests")
        tests.parser.parse_args()
        runner = unittest.TextTestRunner(resultclass=Outcomes, verbosity=2)
        result = unittest.main(module=tests, testRunner=runner, exit=False).result
    outcomes = {
        "passed": [name_of(test) for test in result.passed],
        "skipped": {name_of(test): reason for test, reason in result.skipped},
        "failed": [name_of(test) for test, _ in result.failures + result.errors],
    }
    print(f"\n{MARK}{json.dumps(outcomes)}")


if __name__ == "__main__":
    main()
