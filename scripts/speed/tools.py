"""Running a program for its output, and finding figures in that."""

import os
import re
import subprocess
from pathlib import Path

from compat.case import Failed, Skipped

SECONDS = 600


def output_of(*command: str | Path, **variables: str) -> str:
    """The caller's own `VERBSIM_…` variables are left out, since they would change the work."""
    inherited = {name: it for name, it in os.environ.items() if not name.startswith("VERBSIM_")}
    try:
        ended = subprocess.run(
            command,
            env=inherited | variables,
            timeout=SECONDS,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    except subprocess.TimeoutExpired:
        raise Failed(f"{Path(command[0]).name} timed out after {SECONDS} s") from None
    if ended.returncode != 0:
        last = " ".join(ended.stdout.splitlines()[-3:])
        raise Failed(f"{Path(command[0]).name} exited with {ended.returncode}: {last}")
    return ended.stdout


def numbers_after(prefix: str, output: str) -> list[float]:
    """The numbers that follow the regex `prefix`, at the start of a line."""
    if not (found := re.search(rf"^{prefix}((?:[ \t]+-?\d+(?:\.\d+)?)+)", output, re.MULTILINE)):
        raise Failed(f"no figure follows {prefix!r}")
    return [float(word) for word in found[1].split()]


def need_two_cores() -> list[int]:
    """Two of the cores that this process may use."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise Skipped("it needs two cores")
    return cores[:2]
