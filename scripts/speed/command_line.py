"""Chooses the rows, measures them, and prints the table."""

import argparse
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from compat.case import Failed, Skipped

from .cross_process import CrossProcess
from .in_process import InProcess
from .instructions import Instructions
from .row import HEADER, Measured, Row, Section, show


def main(description: str) -> int:
    # As after Ctrl-C, the running row then ends its processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these rows")
    parser.add_argument("--in-process", action="store_true", help="the rows of `cargo bench`")
    parser.add_argument("--cross-process", action="store_true", help="the rows of `verbsim run`")
    parser.add_argument("--ibverbs", action="store_true", help="the rows of the real backend")
    parser.add_argument("--runs", type=int, default=3, help="of each side of a row [default: 3]")
    parser.add_argument("--verbsim", type=Path, help="the command to measure [default: build it]")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        with tempfile.TemporaryDirectory(prefix="verbsim-performance-") as directory:
            sections: dict[Section, bool] = {
                InProcess(options.runs): options.in_process,
                CrossProcess(options.runs, options.verbsim, Path(directory)): options.cross_process,
                Instructions(): options.ibverbs,
            }
            known = [row.name for section in sections for row in section.rows()]
            if unknown := [name for name in options.names if name not in known]:
                parser.error(f"no row is called {unknown[0]!r}; there are {', '.join(known)}")
            return _run(_prepared(sections, options.names))
    except (OSError, Skipped, subprocess.SubprocessError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    except KeyboardInterrupt:
        return 130


def _prepared(sections: dict[Section, bool], names: list[str]) -> list[Row]:
    """The rows that have one of `names` or are in a wanted section, or else all of them."""
    wants_all, chosen = not names and not any(sections.values()), []
    for section, is_wanted in sections.items():
        if rows := [it for it in section.rows() if wants_all or is_wanted or it.name in names]:
            section.prepare({row.name for row in rows})
            chosen += rows
    return chosen


def _run(rows: list[Row]) -> int:
    has_failed = has_figure = False
    print(f"{_hardware()}\n\n{HEADER}", flush=True)
    outcome: Measured | str
    for row in rows:
        try:
            outcome, has_figure = row.measure(), True
        except Skipped as skip:
            outcome = f"skipped: {skip}"
        except Failed as failure:
            outcome, has_failed = f"**failed**: {failure}", True
            print(*getattr(failure, "__notes__", ()), file=sys.stderr)
        print(show(row, outcome), flush=True)
    return 1 if has_failed or not has_figure else 0


def _hardware() -> str:
    processors = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", processors, re.MULTILINE)
    is_virtual = re.search(r"\bhypervisor\b", processors)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = f"{len(os.sched_getaffinity(0))}{' virtual' if is_virtual else ''} cores"
    kernel = ".".join(platform.release().split(".")[:2])
    processor = f"{model[1]} ({platform.machine()})" if model else platform.machine()
    return (
        f"Measured on {cores} of {processor}, with {memory:.0f} GiB of memory and Linux {kernel}."
    )
