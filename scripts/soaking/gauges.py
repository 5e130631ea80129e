"""Reads what a process holds."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple


class Gauge(NamedTuple):
    owner: str
    what: str


PRIVATE = "private memory, KiB"
SHARED = "shared memory, KiB"
MAPPINGS = "mappings"
DESCRIPTORS = "descriptors"
THREADS = "threads"
FILES = "files"


def of_process(owner: str, pid: int) -> dict[Gauge, int]:
    process = Path(f"/proc/{pid}")
    status = dict(re.findall(r"^(\w+):\s+(\d+)", (process / "status").read_text(), re.MULTILINE))
    readings = {
        PRIVATE: int(status["RssAnon"]) + int(status["VmSwap"]),
        SHARED: int(status["RssShmem"]),
        MAPPINGS: len((process / "maps").read_text().splitlines()),
        DESCRIPTORS: len(list((process / "fd").iterdir())),
        THREADS: int(status["Threads"]),
    }
    return {Gauge(owner, what): value for what, value in readings.items()}


def of_fabric(hub: int, directory: Path) -> dict[Gauge, int]:
    """The pages of the hub's memory files, whether or not anyone maps them, and the files on disk."""
    blocks = {}
    for descriptor in Path(f"/proc/{hub}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if str(descriptor.readlink()).startswith("/memfd:"):
                status = descriptor.stat()
                blocks[status.st_ino] = status.st_blocks
    files = len(list(directory.rglob("*")))
    return {Gauge("fabric", SHARED): sum(blocks.values()) // 2, Gauge("fabric", FILES): files}
