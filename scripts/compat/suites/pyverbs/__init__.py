"""rdma-core's own test suite, which Debian ships with pyverbs."""

import functools
from typing import Iterator

from ...case import Case, Program, Source, Verdict
from ..rdma_core import PROFILES
from .judge import Judge

# The suite calls `ip`, `rdma` and `devlink`.
PACKAGES = ("python3-pyverbs", "iproute2")
# Each version, and where it comes from.
VERSIONS = {44: Source(debian=PACKAGES), 56: Source(debian=PACKAGES, release="trixie")}
DRIVER = Program("python3 -B {suites}/pyverbs/driver.py /usr/share/doc/rdma-core/tests", prints=())


def cases() -> Iterator[Case | Verdict]:
    for version, source in VERSIONS.items():
        name, judge = f"pyverbs {version}", Judge(version, PROFILES)
        when = {"quick": not source.release, "opt_in": bool(source.release)}
        for profile in PROFILES:
            how = {"as_root": True, "judge": functools.partial(judge.one_profile, profile)}
            yield Case(name, source, DRIVER, profile=profile, seconds=600, **how, **when)
        yield Verdict(f"{name}, allowed skips", source, judge.all_profiles, **when)
