"""Our tests on other people's Rust crates, with `verbsim run` as cargo's runner."""

from typing import Iterator

from ..case import Case, Program, Source

BINDINGS = ("cmake", "make", "libclang-14-dev")
# It builds its own copy of rdma-core for the headers, and links with the system's.
IBVERBS = Source(
    debian=(*BINDINGS, "g++", "pkg-config", "libibverbs-dev", "libnl-route-3-dev", "python3"),
    crate="ibverbs",
)
# It finds the libraries with `dlopen`.
SIDEWAY = Source(debian=(*BINDINGS, "g++"), crate="sideway")
PROFILES = ("roce", "ib", "mlx5-roce", "mlx5-ib", "rxe")


def cases() -> Iterator[Case]:
    for profile in PROFILES:
        yield _case(IBVERBS, "", profile, tests=3, moves=480_000)
        yield _case(SIDEWAY, "RDMA_ADDRESS={address}", profile, tests=2, moves=2 * (128 << 10))


def _case(source: Source, variables: str, profile: str, tests: int, moves: int) -> Case:
    passed = rf"^test result: ok\. {tests} passed; 0 failed; 0 ignored"
    name = f"cargo test, on the {source.crate} crate"
    # The other takes a minute to build.
    quick = source is SIDEWAY and profile in ("roce", "ib")
    client = Program(variables, (passed,))
    return Case(name, source, client, profile=profile, quick=quick, moves=moves)
