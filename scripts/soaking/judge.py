"""Says what is wrong with a run. It does no I/O."""

import statistics
from dataclasses import dataclass
from typing import Iterator, Sequence, TypeVar

from .gauges import MAPPINGS, PRIVATE, SHARED, Gauge

T = TypeVar("T")

# A heap settles in steps, and how much of a ring has been used depends on the latest traffic.
# glibc keeps the stacks and arenas of as many threads as have ever run at once. The rest is exact.
SLACK = {PRIVATE: 96, SHARED: 1024, MAPPINGS: 8}
# The late sessions must come at least at this share of the early rate. A cost that grows in step
# with the sessions so far would leave 0.58 of it.
LEAST_PACE = 2 / 3


@dataclass(frozen=True)
class Span:
    """A stretch of one slot's time, in nanoseconds of the monotonic clock."""

    slot: int
    start: float
    end: float

    def meets(self, other: "Span") -> bool:
        return self.slot == other.slot and self.start <= other.end and other.start <= self.end


def early_and_late(series: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """The second fifth, which follows the warm-up, and the last."""
    fifth = len(series) // 5
    return series[fifth : 2 * fifth], series[-fifth:]


def growth(gauge: Gauge, series: Sequence[int]) -> Iterator[str]:
    """A leak lifts even the lowest late reading over the highest early one, which noise does not."""
    early, late = early_and_late(series)
    if min(late) > max(early) + SLACK.get(gauge.what, 0):
        yield f"{gauge.owner}: {gauge.what} grew from {max(early):,} to {min(late):,}"


def stalls(owner: str, rates: Sequence[float]) -> Iterator[str]:
    """`rates` has the sessions that a survivor led, per second, between each two samples."""
    early, late = map(statistics.median, early_and_late(rates))
    if min(rates) == 0:
        yield f"{owner}: no session ended between two samples"
    elif late < LEAST_PACE * early:
        yield f"{owner}: sessions per second fell from {early:.1f} to {late:.1f}"


def unexplained(breaks: Sequence[tuple[Span, str]], outages: Sequence[Span]) -> Iterator[str]:
    """A session may break only if its peer's slot was out at some time during it."""
    wrong = [(span, why) for span, why in breaks if not any(map(span.meets, outages))]
    if wrong:
        span, why = wrong[0]
        yield f"{len(wrong)} sessions broke with a live peer, the first with slot {span.slot} ({why})"
