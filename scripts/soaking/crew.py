"""The workers: starting them, killing them, and reading what they report."""

import math
import os
import random
import selectors
import subprocess
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Callable

from compat.case import Failed

from .judge import Span

SLOTS = 8
# The slots whose first process is never killed.
SURVIVORS = range(3)
TICK_SECONDS = 0.1
# In ticks without any output, so that time for which the script is stopped does not count.
PATIENCE = 400


@dataclass
class Worker:
    slot: int
    process: subprocess.Popen[bytes]
    orders: IO[bytes]
    reports: IO[bytes]
    # When its slot's last process was killed, until this one is ready.
    out_since: float | None
    is_resting: bool = False
    unread: bytes = b""
    # The last lines that were no reports.
    remarks: deque[str] = field(default_factory=lambda: deque(maxlen=10))


class Crew:
    def __init__(self, command: list[str], directory: Path, seed: int, sabotage: str):
        self.command, self.directory, self.sabotage = command, directory, sabotage
        self.random = random.Random(seed)
        self.selector = selectors.DefaultSelector()
        self.workers: dict[int, Worker] = {}
        self.outages: list[Span] = []
        self.breaks: list[tuple[Span, str]] = []
        self.sessions_by_way: Counter[str] = Counter()
        self.sessions_by_slot: Counter[int] = Counter()
        self.checked_bytes = self.kills = 0

    def start(self, slot: int, out_since: float = -math.inf) -> None:
        sabotage = self.sabotage if slot == SURVIVORS[0] else ""
        arguments = [str(slot), str(SLOTS), str(self.random.getrandbits(64)), sabotage]
        process = subprocess.Popen(
            [*self.command, *arguments],
            cwd=self.directory,
            # The hub keeps its files in the first.
            env={
                "XDG_RUNTIME_DIR": str(self.directory),
                "XDG_CACHE_HOME": str(self.directory.parent),
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        self.workers[slot] = Worker(slot, process, process.stdin, process.stdout, out_since)
        self.selector.register(process.stdout, selectors.EVENT_READ, self.workers[slot])

    def replace_one(self) -> None:
        """Kills a process wherever it is, even while it starts."""
        worker = self.workers[self.random.randrange(len(SURVIVORS), SLOTS)]
        killed_at = time.monotonic_ns()
        self._end(worker)
        self.kills += 1
        self.start(worker.slot, killed_at if worker.out_since is None else worker.out_since)

    def listen_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._listen(left)

    def rest(self) -> None:
        """Returns when no worker leads a session."""
        self._nudge()
        self._await(lambda worker: worker.is_resting, "rest")

    def resume(self) -> None:
        for worker in self.workers.values():
            worker.is_resting = False
        self._nudge()

    def dismiss(self) -> None:
        """Has the resting workers return from `main`."""
        for worker in self.workers.values():
            worker.orders.close()
        for worker in self.workers.values():
            if status := worker.process.wait(PATIENCE * TICK_SECONDS):
                raise Failed(f"slot {worker.slot} ended with status {status}")

    def close(self) -> None:
        for worker in self.workers.values():
            worker.process.kill()
            worker.process.wait()

    def _nudge(self) -> None:
        for worker in self.workers.values():
            try:
                worker.orders.write(b".")
            except BrokenPipeError:
                pass  # The end of its output tells more.

    def _await(self, is_done: Callable[[Worker], bool], what: str) -> None:
        quiet_ticks = 0
        while late := [worker.slot for worker in self.workers.values() if not is_done(worker)]:
            quiet_ticks += not self._listen(TICK_SECONDS)
            if quiet_ticks > PATIENCE:
                raise Failed(f"slot {late[0]} does not {what}")

    def _listen(self, seconds: float) -> bool:
        """Whether any worker had something to say."""
        ready = self.selector.select(seconds)
        for key, _ in ready:
            if not self._read(key.data):
                raise _died(key.data)
        return bool(ready)

    def _end(self, worker: Worker) -> None:
        worker.process.kill()
        while self._read(worker):
            pass
        if worker.process.wait() != -9:
            raise _died(worker)
        self.selector.unregister(worker.reports)
        worker.reports.close()
        worker.orders.close()

    def _read(self, worker: Worker) -> bool:
        """Whether its output goes on."""
        chunk = os.read(worker.reports.fileno(), 1 << 16)
        *lines, worker.unread = (worker.unread + chunk).split(b"\n")
        for line in lines:
            self._note(worker, line.decode(errors="replace"))
        return bool(chunk)

    def _note(self, worker: Worker, line: str) -> None:
        match line.split(" "):
            case ["ready", at] if worker.out_since is not None:
                self.outages.append(Span(worker.slot, worker.out_since, int(at)))
                worker.out_since = None
            case ["resting"]:
                worker.is_resting = True
            case ["done", way, checked]:
                self.checked_bytes += int(checked)
                self.sessions_by_way[way] += 1
                self.sessions_by_slot[worker.slot] += way != "served"
            case ["broken", peer, start, end, *why]:
                self.breaks.append((Span(int(peer), int(start), int(end)), " ".join(why)))
            case ["failed", *why]:
                raise Failed("\n".join((f"slot {worker.slot}: {' '.join(why)}", *worker.remarks)))
            case _ if "panicked" in line or "error[" in line:
                raise Failed(f"slot {worker.slot} printed: {line}")
            case _:
                worker.remarks.append(line)


def _died(worker: Worker) -> Failed:
    summary = f"slot {worker.slot} ended by itself, with status {worker.process.wait()}"
    return Failed("\n".join((summary, *worker.remarks)))
