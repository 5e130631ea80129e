"""What the real backend adds to a post and a poll, in instructions that callgrind counts."""

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import Iterator

from compat import build, install
from compat.case import Skipped, Source

from .row import Measured, Row, Target
from .tools import numbers_after, output_of

SOURCE = Source(
    debian=("valgrind", "libibverbs-dev", "librdmacm-dev", "libclang-dev", "pkg-config")
)
PACKAGE = "verbsim-bench-ibverbs"
# The difference between two runs leaves out all that comes before and after the requests.
FEWER, MORE = 32_000, 64_000
SHAPES = {
    "send": "one send",
    "recv": "one receive",
    "send-list": "32 sends",
    "recv-list": "32 receives",
}


class Instructions:
    def prepare(self, names: set[str]) -> None:
        install.debian(set(SOURCE.debian))
        with contextlib.suppress(Skipped):
            self._program()

    @functools.cache
    def _program(self) -> Path:
        install.require(SOURCE)
        return build.executables("build", "--release", "-p", PACKAGE)[PACKAGE]

    def rows(self) -> Iterator[Row]:
        for shape, what in SHAPES.items():
            work = f"ibverbs backend: post and poll {what}, instructions for each request"
            measure = functools.partial(self._measure, shape)
            yield Row(f"ibverbs-{shape}", work, "`rdma-sys`", Target(60, unit=" more"), measure)

    def _measure(self, shape: str) -> Measured:
        ours, theirs = (
            (self._count(side, shape, MORE) - self._count(side, shape, FEWER)) / (MORE - FEWER)
            for side in ("verbsim", "rdma-sys")
        )
        more = round(ours - theirs, 1)
        return Measured(f"{ours:.0f} ({more:+.0f})", more, f"{theirs:.0f}", ours / theirs)

    def _count(self, side: str, shape: str, requests: int) -> float:
        program, valgrind = self._program(), install.find(SOURCE, "valgrind")
        with tempfile.NamedTemporaryFile(mode="r") as counts:
            callgrind = (valgrind, "--tool=callgrind", f"--callgrind-out-file={counts.name}")
            output_of(*callgrind, program, side, shape, str(requests))
            return numbers_after("summary:", Path(counts.name).read_text())[0]
