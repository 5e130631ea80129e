"""What a suite is made of. A suite is a module in `suites/` whose `cases()` yields `Case`s."""

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class Source:
    """Where a program comes from: Debian's packages, or one of conda-forge's."""

    debian: tuple[str, ...] = ()
    conda: Optional[str] = None


@dataclass(frozen=True)
class Program:
    """One process. It must exit with 0, and its output must match all of `prints` and no `never`.

    In `command`, `{port}` is a free port and `{address}` one of the machine's own.
    """

    command: str
    prints: tuple[str, ...]
    never: tuple[str, ...] = ()


@dataclass(frozen=True)
class Case:
    """A client, and the server that is started first. Each has its own `verbsim run`."""

    name: str
    source: Source
    client: Program
    server: Optional[Program] = None
    # Whether the server is ready once it listens on TCP. If not, it is ready once it is idle.
    listens_on_tcp: bool = True
    profile: str = "roce"
    options: tuple[str, ...] = ()
    quick: bool = False
    seconds: int = 120


class Failed(Exception):
    """The case failed, for this reason."""


class Skipped(Exception):
    """The case cannot run on this machine, for this reason."""
