"""What a suite is made of: a module in `suites/` whose `cases()` yields `Case`s and `Verdict`s."""

from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Optional


@dataclass(frozen=True)
class Source:
    """Where a program comes from: Debian's packages, or conda-forge's, which go first."""

    debian: tuple[str, ...] = ()
    conda: Optional[str] = None
    # The Debian release that has the packages, if not the machine's. Its programs run in a chroot.
    release: Optional[str] = None
    # A C file in `programs/`, without its suffix, that this source's MPI compiles.
    mpi_program: Optional[str] = None
    # A package in `programs/`. Cargo runs its tests, with the command as their arguments.
    crate: Optional[str] = None


@dataclass(frozen=True)
class Program:
    """One process. It must exit with 0, and its output must match all of `prints` and no `never`.

    In `command`, `{port}` is a free port, `{address}` one of the machine's own, `{suites}` a
    copy of the directory of suites, `{prefix}` where conda-forge's packages are, and
    `{mpi_program}` the source's. It may start with variables, as in a shell.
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
    # If not, it runs without verbsim, as a baseline does.
    simulated: bool = True
    quick: bool = False
    # Whether it runs only with `--all`.
    opt_in: bool = False
    as_root: bool = False
    seconds: int = 120
    # The bytes that it moves. The fabric's ports must count as many, both sent and received.
    moves: int = 0
    # If given, the checker must find no error, and no warning but of these kinds.
    # docs/checker.md says why each is true.
    warnings: Optional[tuple[str, ...]] = None
    # Reads the client's output. It raises `Failed`, or returns a remark for the table.
    judge: Optional[Callable[[str], str]] = None
    # The same for the fabric's capture, which is made only for this.
    judge_capture: Optional[Callable[[Path], str]] = None


@dataclass(frozen=True)
class Verdict:
    """A row that runs nothing, and judges what the cases before it have found."""

    name: str
    source: Source
    # It raises `Failed` or `Skipped`, or returns a remark for the table.
    judge: Callable[[], str]
    profile: str = "all"
    quick: bool = False
    opt_in: bool = False


class Failed(Exception):
    """The case failed, for this reason."""


class Skipped(Exception):
    """The case cannot run on this machine, for this reason."""
