"""The rows that `cargo bench` measures."""

import contextlib
import functools
import json
import tempfile
from pathlib import Path
from typing import Callable, Iterator

from compat import build
from compat.case import Failed, Skipped

from .row import Measured, Row, Target, bandwidth, compared, duration
from .tools import need_two_cores, numbers_after, output_of

CHANNEL = "The channel"
PAGE = 4096
# The slowest group has ten samples of a million messages, which steady it enough.
RUN_ONCE = {"all_to_all"}


class InProcess:
    def __init__(self, runs: int):
        self.runs = runs

    def prepare(self, names: set[str]) -> None:
        with contextlib.suppress(Skipped):
            self._programs()

    @functools.cache
    def _programs(self) -> dict[str, Path]:
        return build.executables("bench", "--no-run")

    def rows(self) -> Iterator[Row]:
        for name in ("write", "read"):
            measure = self._rate("bulk", name, "memcpy", bandwidth)
            yield Row(name, f"RC {name}, 1 MiB", "`memcpy`", Target(0.9, is_least=True), measure)

        work, measure = "RC send, 64 B, batches of 32", self._time("send", "rc", "channel")
        yield Row("send", work, "A bounded `crossbeam` channel", Target(5), measure)
        work = "The same: allocations in steady state"
        yield Row("send-allocations", work, "", Target(0, unit=""), self._allocations)

        work = "4 KiB sends, MTU 4096, 8 in flight, 1% loss"
        yield Row("loss", work, "No loss", Target(2), self._time("loss", "1_percent", "none"))

        work = "New fabric, two hosts, connect, one send, drop"
        measure = self._time("new_fabric", "one_send", "channel")
        yield Row("new-fabric", work, CHANNEL, Target(1500), measure)

        yield Row(
            "sweep", "Seed sweep on 2 cores", "1 core", Target(1.8, is_least=True), self._sweep
        )

        work, measure = (
            "One busy QP beside 100,000 idle ones",
            self._time("idle_qps", "100000", "none"),
        )
        yield Row("idle-qps", work, "No idle QPs", Target(1.2), measure)

        work = "1,024 hosts, all to all, for each message"
        measure = self._time("all_to_all", "1024_hosts", "320_hosts")
        yield Row("all-to-all", work, "320 hosts", Target(1.5), measure)
        work = "The same: heap for each idle QP"
        yield Row("qp-memory", work, "", Target(2048, unit=" B"), self._qp_memory)

        work = "Registering 64 GiB with ODP: heap"
        yield Row("odp", work, "4 KiB", Target(1), self._odp)
        work = "The same: resident memory, for each page that a peer writes"
        yield Row("odp-pages", work, "The page", Target(1.1), self._odp_pages)

        measure = self._rate("toeplitz", "tables", "bit_by_bit", lambda it: duration(1e9 / it))
        work = "Toeplitz hash, IPv6 with ports"
        yield Row(
            "toeplitz", work, "Bit by bit", Target(10, is_least=True, unit="× as fast"), measure
        )

        work = "Raw send, steer, RSS and receive, 64 B"
        yield Row("raw", work, CHANNEL, Target(10), self._time("raw", "rss", "channel"))

    def _time(self, group: str, ours: str, theirs: str) -> Callable[[], Measured]:
        def measure() -> Measured:
            runs = self._timed(group)
            return compared((it[ours] for it in runs), (it[theirs] for it in runs), duration)

        return measure

    def _rate(
        self, group: str, ours: str, theirs: str, show: Callable[[float], str]
    ) -> Callable[[], Measured]:
        def measure() -> Measured:
            runs = self._timed(group)
            return compared(
                (1e9 / it[ours] for it in runs), (1e9 / it[theirs] for it in runs), show
            )

        return measure

    def _sweep(self) -> Measured:
        need_two_cores()
        return self._rate("sweep", "2_cores", "1_core", lambda it: f"{it:,.0f} seeds/s")()

    def _allocations(self) -> Measured:
        made, messages = (self._weighed("send", it) for it in ("allocations", "messages"))
        return Measured(f"{made:,.0f} in {messages:,.0f} messages", made)

    def _qp_memory(self) -> Measured:
        new, used = (self._weighed("all_to_all", it) for it in ("connected", "used"))
        return Measured(f"{new:,.0f} B, and {used:,.0f} B after its message", max(new, used))

    def _odp(self) -> Measured:
        large, small = (self._weighed("odp", it) for it in ("64_GiB", "4_KiB"))
        return Measured(
            f"{large:,.0f} B", large / max(small, 1), f"{small:,.0f} B", large / max(small, 1)
        )

    def _odp_pages(self) -> Measured:
        return compared([self._weighed("odp", "touched")], [PAGE], lambda it: f"{it:,.0f} B")

    @functools.cache
    def _timed(self, group: str) -> list[dict[str, float]]:
        """For each run of a group, its benchmarks' nanoseconds for one message or byte."""
        runs = []
        for _ in range(1 if group in RUN_ONCE else self.runs):
            with tempfile.TemporaryDirectory(prefix="verbsim-criterion-") as home:
                output_of(
                    self._programs()["in_process"], "--bench", f"^{group}/", CRITERION_HOME=home
                )
                runs.append(dict(map(read_estimate, Path(home).glob("*/*/new"))))
            if not runs[-1]:
                raise Failed(f"criterion has no estimates for {group}")
        return runs

    def _weighed(self, group: str, name: str) -> float:
        return numbers_after(f"{group}/{name}", self._weigh(group))[0]

    @functools.cache
    def _weigh(self, group: str) -> str:
        return output_of(self._programs()["memory"], group)


def read_estimate(directory: Path) -> tuple[str, float]:
    """A benchmark's name, and its median for each unit of its throughput."""
    benchmark, estimates = (
        json.loads((directory / f"{name}.json").read_text()) for name in ("benchmark", "estimates")
    )
    (units,) = benchmark["throughput"].values()
    return benchmark["function_id"], estimates["median"]["point_estimate"] / units
