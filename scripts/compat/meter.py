"""Reads a fabric's port counters, as any program under it can."""

import subprocess
from typing import Any

from .case import Failed

COUNTERS = ("port_xmit_data", "port_rcv_data")
BYTES_PER_UNIT = 4
# For each name that it is given, one line with that counter of every port.
READER = "while read -r name; do echo $(cat /sys/class/infiniband/*/ports/*/counters/$name); done"


class Meter:
    """It starts the fabric, and keeps it and its counters until it is closed."""

    def __init__(self, verbsim_run: list[str], **options: Any):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.reader = subprocess.Popen([*verbsim_run, "sh", "-c", READER], **pipes, **options)
        self.before: dict[str, int] = {}

    def start(self) -> None:
        self.before = {name: self._read(name) for name in COUNTERS}

    def _read(self, name: str) -> int:
        try:
            self.reader.stdin.write(f"{name}\n".encode())
            return BYTES_PER_UNIT * sum(map(int, self.reader.stdout.readline().split() or [""]))
        except (BrokenPipeError, ValueError):
            raise Failed(f"the fabric's {name} cannot be read") from None

    def check(self, least: int) -> None:
        for name, before in self.before.items():
            if (grown := self._read(name) - before) < least:
                raise Failed(f"{name} grew by {grown} bytes, though {least} were moved")

    def close(self) -> None:
        self.reader.stdin.close()
        self.reader.wait()
