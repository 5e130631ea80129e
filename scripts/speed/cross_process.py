"""The rows that run real programs under `verbsim run`. Each takes turns with its baseline."""

import dataclasses
import functools
import os
import statistics
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Optional, TypeVar

from compat import build, network
from compat.case import Case, Failed, Program, Source
from compat.runner import Runner
from compat.suites import open_mpi, perftest, qperf, ucx

from .row import Measured, Row, Target, bandwidth, compared, duration
from .tools import need_two_cores, numbers_after

T = TypeVar("T")

MIB = 2**20
# The size of each message, and how many there are.
SMALL = (8, 50_000)
LARGE = (MIB, 3_000)
# UCX is quick enough for more.
UCX_SMALL = (8, 1_000_000)
STARTS = 50
RANKS = 8
ALLREDUCES = 1000
MPI = dataclasses.replace(open_mpi.DEBIAN, mpi_program="allreduces")
SOURCES = {
    "send-lat": {perftest.SOURCE, ucx.DEBIAN},
    "write-lat": {perftest.SOURCE, qperf.SOURCE},
    "read-lat": {perftest.SOURCE, qperf.SOURCE},
    "write-bw": {perftest.SOURCE, ucx.DEBIAN},
    "send-bw": {perftest.SOURCE, ucx.DEBIAN},
    "start": set(),
    "mpi": {MPI},
}


@dataclasses.dataclass(frozen=True)
class Latency:
    """perftest's, in nanoseconds."""

    median: float
    mean: float
    p99: float

    @classmethod
    def parse(cls, output: str) -> "Latency":
        _, _, median, mean, _, p99, _ = numbers_after(rf" *{SMALL[0]}\s+{SMALL[1]}", output)
        return cls(1e3 * median, 1e3 * mean, 1e3 * p99)


class CrossProcess:
    def __init__(self, runs: int, verbsim: Optional[Path], directory: Path):
        self.runs, self.verbsim, self.directory = runs, verbsim, directory

    def prepare(self, names: set[str]) -> None:
        build.prepare({source for name in names for source in SOURCES[name]})
        self.runner = Runner(self.verbsim or build.verbsim(), self.directory)

    def rows(self) -> Iterator[Row]:
        shared_memory = "`ucx_perftest -t {}` over shared memory"
        # Like is compared with like: qperf gives only a mean.
        measure = functools.partial(self._latency, "ib_send_lat", "median", self._tag_lat)
        work = "`ib_send_lat`, 8 B, median"
        yield Row("send-lat", work, shared_memory.format("tag_lat"), Target(2), measure)
        for name, bound in (("write", 0.5), ("read", 1)):
            measure = functools.partial(self._latency, f"ib_{name}_lat", "mean", self._tcp_lat)
            work = f"`ib_{name}_lat`, 8 B, mean"
            yield Row(f"{name}-lat", work, "`qperf tcp_lat` on loopback", Target(bound), measure)
        for name in ("write", "send"):
            measure = functools.partial(self._bandwidth, f"ib_{name}_bw")
            work, target = f"`ib_{name}_bw`, 1 MiB", Target(1, is_least=True)
            yield Row(f"{name}-bw", work, shared_memory.format("tag_bw"), target, measure)
        yield Row("start", "`verbsim run -- true`", "`sh -c true`", Target(20), self._start)
        work = f"{RANKS} MPI ranks on 2 cores, {ALLREDUCES:,} small allreduces"
        yield Row("mpi", work, "", Target(10, unit=" s"), self._mpi)

    def _latency(self, tool: str, statistic: str, baseline: Callable[[], float]) -> Measured:
        ours, theirs = self._in_turns(lambda: Latency.parse(self._perftest(tool, *SMALL)), baseline)
        measured = compared((getattr(it, statistic) for it in ours), theirs, duration)
        p99 = duration(statistics.median(it.p99 for it in ours))
        return dataclasses.replace(measured, figure=f"{measured.figure} (p99 {p99})")

    def _bandwidth(self, tool: str) -> Measured:
        def mean() -> float:
            output = self._perftest(f"{tool} --noPeak", *LARGE)
            return MIB * numbers_after(rf" *{LARGE[0]}\s+{LARGE[1]}", output)[1]

        ours, theirs = self._in_turns(mean, lambda: MIB * self._ucx("tag_bw", *LARGE)[4])
        return compared(ours, theirs, bandwidth)

    def _in_turns(
        self, ours: Callable[[], T], theirs: Callable[[], float]
    ) -> tuple[list[T], list[float]]:
        pairs = [(ours(), theirs()) for _ in range(self.runs)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def _perftest(self, tool: str, size: int, count: int) -> str:
        command = f"{tool} -d sim0 -F -s {size} -n {count} -p {{port}}"
        return self._pair(perftest.SOURCE, command, perftest.ERRORS, moves=size * count)

    def _ucx(self, test: str, size: int, count: int) -> list[float]:
        """Three latencies in µs, the first a median, and then two bandwidths in MiB/s."""
        command = f"ucx_perftest -t {test} -s {size} -n {count} -w {count // 10} -p {{port}}"
        output = self._pair(
            ucx.DEBIAN, f"UCX_TLS=posix,self {command}", ucx.ERRORS, simulated=False
        )
        return numbers_after(rf"Final: +{count}", output)

    def _tag_lat(self) -> float:
        return 1e3 * self._ucx("tag_lat", *UCX_SMALL)[0]

    def _tcp_lat(self) -> float:
        command = "qperf -lp {port}"
        client = Program(f"{command} 127.0.0.1 -t 1 -m {SMALL[0]} -uu tcp_lat quit", ())
        case = Case("tcp_lat", qperf.SOURCE, client, Program(command, ()), simulated=False)
        return numbers_after(" +latency +=", self._output(case))[0]

    def _pair(self, source: Source, command: str, errors: tuple[str, ...], **more: Any) -> str:
        server, client = (Program(command + to, (), errors) for to in ("", " 127.0.0.1"))
        return self._output(Case(command, source, client, server, **more))

    def _output(self, case: Case) -> str:
        try:
            return self.runner.run(dataclasses.replace(case, judge=lambda output: output))
        except Failed as failure:
            failure.add_note(self.runner.transcript())
            raise

    def _start(self) -> Measured:
        network.isolate()
        ours, theirs = [str(self.runner.verbsim), "run", "--", "true"], ["/bin/sh", "-c", "true"]
        # The first start fills the cache.
        _time_of(ours)
        times = self._in_turns(lambda: _median_time(ours), lambda: _median_time(theirs))
        return compared(*times, duration)

    def _mpi(self) -> Measured:
        """No other way is open to MPI, and the ports must count a word from each rank in each round."""
        flags = f"-n {RANKS} --oversubscribe --bind-to none " + open_mpi.WAYS["UCX's RC"]
        program = Program(
            f"mpirun.openmpi {flags} {{mpi_program}} {ALLREDUCES}", (), open_mpi.ERRORS
        )
        case = Case("allreduces", MPI, program, moves=8 * RANKS * ALLREDUCES)
        all_cores, seconds, whole = os.sched_getaffinity(0), [], []
        os.sched_setaffinity(0, need_two_cores())
        try:
            for _ in range(self.runs):
                start, output = time.monotonic(), self._output(case)
                whole.append(time.monotonic() - start)
                seconds += numbers_after(f"{RANKS} ranks made {ALLREDUCES} allreduces in", output)
        finally:
            os.sched_setaffinity(0, all_cores)
        inner, outer = statistics.median(seconds), statistics.median(whole)
        return Measured(f"{duration(1e9 * inner)}; the whole job {duration(1e9 * outer)}", outer)


def _median_time(command: list[str]) -> float:
    return statistics.median(_time_of(command) for _ in range(STARTS))


def _time_of(command: list[str]) -> float:
    environment = {"PATH": "/usr/bin:/bin", "HOME": os.path.expanduser("~")}
    start = time.perf_counter_ns()
    _, status = os.waitpid(os.posix_spawn(command[0], command, environment), 0)
    elapsed = time.perf_counter_ns() - start
    if status != 0:
        raise Failed(f"{' '.join(command)} exited with {os.waitstatus_to_exitcode(status)}")
    return elapsed
