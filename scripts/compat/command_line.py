"""Chooses the cases, runs them, and prints the table."""

import argparse
import importlib
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from . import build, install, suites
from .case import Case, Failed, Skipped, Verdict
from .runner import Runner


def main(description: str) -> int:
    # As after Ctrl-C, the running case then ends its processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("pattern", nargs="?", default="", help="only rows that match this regex")
    parser.add_argument("--quick", action="store_true", help="only the part that CI runs")
    parser.add_argument("--all", action="store_true", help="newer Debian releases' programs too")
    parser.add_argument("--verbsim", type=Path, help="the command to test [default: build it]")
    parser.add_argument("--verbose", action="store_true", help="show the output of passes too")
    parser.add_argument(
        "--rdma-core-prefix",
        action="store_true",
        help="only install conda-forge's rdma-core, and print where it is",
    )
    options = parser.parse_args()
    try:
        if options.rdma_core_prefix:
            print(install.conda(install.RDMA_CORE.conda))
            return 0
        rows = [row for row in _rows() if row[1].quick or not options.quick]
        rows = [row for row in rows if options.all or not row[1].opt_in]
        rows = [row for row in rows if re.search(options.pattern, " ".join(row[0].split()))]
        if not rows:
            parser.error(f"no case matches {options.pattern!r}")
        build.prepare({case.source for _, case in rows})
        return _run(rows, options.verbsim or build.verbsim(), options.verbose)
    except (OSError, Skipped, re.error, subprocess.SubprocessError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    except KeyboardInterrupt:
        return 130


def _rows() -> list[tuple[str, Case | Verdict]]:
    rows = []
    for module in pkgutil.iter_modules(suites.__path__):
        for case in importlib.import_module(f"{suites.__name__}.{module.name}").cases():
            origin = "conda-forge" if case.source.conda else case.source.release or "Debian"
            rows.append((f"{origin:12}{case.profile:10}{case.name}", case))
    return rows


def _run(rows: list[tuple[str, Case | Verdict]], verbsim: Path, is_verbose: bool) -> int:
    width = max(len(label) for label, _ in rows)
    counts = Counter()
    with tempfile.TemporaryDirectory(prefix="verbsim-compatibility-") as directory:
        runner = Runner(verbsim, Path(directory))
        print(f"{'From':12}{'Profile':10}{'Case':{width - 22}}  Seconds  Result")
        for label, case in rows:
            start = time.monotonic()
            result, reason = "pass", ""
            try:
                if remark := runner.run(case):
                    reason = f": {remark}"
            except Failed as failure:
                result, reason = "FAIL", f": {failure}"
            except Skipped as skip:
                result, reason = "skipped", f": {skip}"
            counts[result] += 1
            print(f"{label:{width}}  {time.monotonic() - start:7.1f}  {result}{reason}", flush=True)
            if result == "FAIL" or is_verbose:
                print(runner.transcript(), file=sys.stderr, flush=True)
    print(f"\n{counts['pass']} passed, {counts['FAIL']} failed, {counts['skipped']} skipped")
    return 1 if counts["FAIL"] or not counts["pass"] else 0
