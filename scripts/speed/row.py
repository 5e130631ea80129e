"""What a row of the table is made of, and how it is judged and shown."""

import statistics
from dataclasses import dataclass
from typing import Callable, Iterable, Optional, Protocol


@dataclass(frozen=True)
class Target:
    """A bound on a ratio, or on the figure itself if it has a `unit` of its own."""

    bound: float
    is_least: bool = False
    unit: str = "×"

    def is_met(self, value: float) -> bool:
        return value >= self.bound if self.is_least else value <= self.bound

    def __str__(self) -> str:
        return f"{'≥' if self.is_least else '≤'} {self.bound:,g}{self.unit}"


@dataclass(frozen=True)
class Measured:
    figure: str
    # What the target bounds.
    judged: float
    baseline: str = ""
    ratio: Optional[float] = None


@dataclass(frozen=True)
class Row:
    # What selects it on the command line.
    name: str
    work: str
    baseline: str
    target: Target
    # It raises `Failed` or `Skipped` if it has no figure.
    measure: Callable[[], Measured]


class Section(Protocol):
    """Rows that need the same tools."""

    def rows(self) -> Iterable[Row]: ...

    def prepare(self, names: set[str]) -> None:
        """Installs and builds all that these rows need, so that none of that runs beside a timing."""


def compared(
    ours: Iterable[float], theirs: Iterable[float], show: Callable[[float], str]
) -> Measured:
    """The medians of both sides' runs, and their ratio."""
    figure, baseline = statistics.median(ours), statistics.median(theirs)
    return Measured(show(figure), figure / baseline, show(baseline), figure / baseline)


def digits(number: float) -> str:
    """Three significant digits, and all of a larger number's."""
    return f"{number:,.0f}" if abs(number) >= 99.95 else f"{number:#.3g}"


def duration(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size:
            return f"{digits(nanoseconds / size)} {unit}"
    return f"{digits(nanoseconds)} ns"


def bandwidth(bytes_per_second: float) -> str:
    return f"{digits(bytes_per_second / 2**30)} GiB/s"


def line(*cells: str) -> str:
    escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


HEADER = "\n".join(
    (line("Name", "Work", "Figure", "Baseline", "Ratio", "Target", "Result"), line(*["---"] * 7))
)


def show(row: Row, outcome: Measured | str) -> str:
    """A line of the table. `outcome` is a text if the row has no figure."""
    if isinstance(outcome, str):
        return line(f"`{row.name}`", row.work, "", row.baseline, "", str(row.target), outcome)
    baseline = ": ".join(filter(None, (row.baseline, outcome.baseline)))
    ratio = "" if outcome.ratio is None else f"{digits(outcome.ratio)}×"
    result = "met" if row.target.is_met(outcome.judged) else "**missed**"
    return line(f"`{row.name}`", row.work, outcome.figure, baseline, ratio, str(row.target), result)
