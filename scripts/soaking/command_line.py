"""Runs the soak, takes its samples, and prints the verdict."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Iterator, Sequence

from compat import build, install, network
from compat.case import Failed, Skipped, Source
from compat.runner import processes_of

from . import gauges, judge
from .crew import SLOTS, SURVIVORS, Crew
from .gauges import Gauge

SOURCE = Source(debian=("gcc", "libibverbs-dev", "librdmacm-dev"))
SAMPLES = 20
LEAST_SECONDS = 10
KILLS_PER_SECOND = 4
# After the last session has been led, its server and the hub still tidy up.
SETTLE_SECONDS = 0.15
# How often the end of the hub is looked for, that long apart.
LINGER_LOOKS = 100
SABOTAGES = "write send read hang-up slowdown memory mapping descriptor file hub".split()


def main(description: str) -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=int, default=600, help="of traffic [default: 600]")
    parser.add_argument("--seed", type=int, default=0, help="picks the traffic and the kills")
    parser.add_argument("--verbsim", type=Path, help="the command to test [default: build it]")
    parser.add_argument(
        "--sabotage",
        choices=SABOTAGES,
        default="",
        help="has one survivor make this mistake, to show that the run then fails",
    )
    options = parser.parse_args()
    if options.seconds < LEAST_SECONDS:
        parser.error(f"--seconds must be at least {LEAST_SECONDS}")
    try:
        with tempfile.TemporaryDirectory(prefix="verbsim-soak-") as directory:
            build.prepare({SOURCE})
            verbsim = options.verbsim or build.verbsim()
            soak = Soak(verbsim, Path(directory), options.seed, options.sabotage)
            network.isolate()
            problems = soak.run(options.seconds)
    except (OSError, Skipped, subprocess.SubprocessError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    except KeyboardInterrupt:
        return 130
    print("\n".join(f"FAIL: {problem}" for problem in problems) or "passed")
    return 1 if problems else 0


def _compile(program: Path) -> None:
    install.require(SOURCE)
    sources = sorted((Path(__file__).parent / "worker").glob("*.c"))
    flags = "-O2 -Wall -Wextra -D_GNU_SOURCE -pthread -libverbs -lrdmacm".split()
    subprocess.run(["cc", *sources, *flags, "-o", program], check=True, timeout=install.SECONDS)


class Soak:
    def __init__(self, verbsim: Path, directory: Path, seed: int, sabotage: str):
        # A copy, by which its hub can be told from any other.
        self.verbsim = Path(shutil.copy(verbsim, directory / "verbsim-command"))
        self.scratch = directory / "scratch"
        self.scratch.mkdir(mode=0o700)
        _compile(directory / "worker")
        options = ["--fabric", f"soak-{os.getpid()}", "--devices", "2"]
        command = [str(self.verbsim), "run", *options, "--", str(directory / "worker")]
        self.crew = Crew(command, self.scratch, seed, sabotage)
        self.readings: dict[Gauge, list[int]] = defaultdict(list)
        self.rates: dict[int, list[float]] = defaultdict(list)

    def run(self, seconds: int) -> list[str]:
        """Returns what was wrong."""
        try:
            with contextlib.closing(self.crew):
                self._work(seconds)
        except Failed as failure:
            return [str(failure)]
        finally:
            left_behind = list(self._left_behind())
        self._summarise()
        return [*self._problems(), *left_behind]

    def _work(self, seconds: int) -> None:
        for slot in range(SLOTS):
            self.crew.start(slot)
        for sample in range(1, SAMPLES + 1):
            self._stretch(seconds / SAMPLES)
            self._sample()
            done = self.crew.sessions_by_slot.total()
            print(
                f"{sample}/{SAMPLES}: {done:,} sessions, {self.crew.kills} kills", file=sys.stderr
            )
            if sample < SAMPLES:
                self.crew.resume()
        self.crew.dismiss()

    def _stretch(self, seconds: float) -> None:
        """Traffic and kills, and then a rest."""
        crew, start, before = self.crew, time.monotonic(), self.crew.sessions_by_slot.copy()
        while (pause := crew.random.expovariate(KILLS_PER_SECOND)) < (
            left := start + seconds - time.monotonic()
        ):
            crew.listen_for(pause)
            crew.replace_one()
        crew.listen_for(left)
        crew.rest()
        for slot in SURVIVORS:
            led = crew.sessions_by_slot[slot] - before[slot]
            self.rates[slot].append(led / (time.monotonic() - start))

    def _sample(self) -> None:
        """With no session under way, the counts are exact."""
        self.crew.listen_for(SETTLE_SECONDS)
        hubs = processes_of(self.verbsim)
        if len(hubs) != 1:
            raise Failed(f"the fabric has {len(hubs)} hubs")
        (hub,) = hubs
        readings = gauges.of_fabric(hub, self.scratch) | gauges.of_process("hub", hub)
        for slot in SURVIVORS:
            readings |= gauges.of_process(f"slot {slot}", self.crew.workers[slot].process.pid)
        for gauge, value in readings.items():
            self.readings[gauge].append(value)

    def _left_behind(self) -> Iterator[str]:
        for _ in range(LINGER_LOOKS):
            if not processes_of(self.verbsim):
                break
            time.sleep(SETTLE_SECONDS)
        for hub in processes_of(self.verbsim):
            os.kill(hub, signal.SIGKILL)
            yield "the hub outlived the fabric's processes"
        sockets = {f"slot-{slot}" for slot in range(SLOTS)}
        if files := sorted({file.name for file in self.scratch.iterdir()} - sockets):
            yield f"{len(files)} files were left behind, such as {files[0]}"

    def _problems(self) -> Iterator[str]:
        for gauge, series in self.readings.items():
            yield from judge.growth(gauge, series)
        for slot, rates in self.rates.items():
            yield from judge.stalls(f"slot {slot}", rates)
        yield from judge.unexplained(self.crew.breaks, self.crew.outages)
        for way in ("rdma_cm", "hand"):
            if not self.crew.sessions_by_way[way]:
                yield f"no session was connected by {way}"

    def _summarise(self) -> None:
        crew, ways = self.crew, self.crew.sessions_by_way
        print(
            f"{ways['rdma_cm']:,} sessions by rdma_cm and {ways['hand']:,} by hand,"
            f" {crew.checked_bytes / 2**30:.2f} GiB checked, {crew.kills:,} kills,"
            f" {len(crew.breaks):,} sessions broken\n"
        )
        print("| Of | What | Second fifth | Last fifth |\n| --- | --- | --- | --- |")
        rows: dict[Gauge, Sequence[float]] = dict(self.readings)
        rows |= {
            Gauge(f"slot {slot}", "sessions per second"): it for slot, it in self.rates.items()
        }
        for gauge, series in sorted(rows.items()):
            early, late = (
                f"{min(it):,.0f} to {max(it):,.0f}" for it in judge.early_and_late(series)
            )
            print(f"| {gauge.owner} | {gauge.what} | {early} | {late} |")
        print()
