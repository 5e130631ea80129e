"""Judges the outcomes of one version of rdma-core's suite, on each profile and across them."""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Iterable, Iterator

from ...case import Failed, Skipped
from .allowed_skips import ALLOWED, HUGE_PAGES, Allowance
from .driver import MARK

DEFAULT_PROFILE = "roce"
# On the default profile, nothing in these may skip but for lack of huge pages.
MUST_PASS = ("test_odp", "test_rss_traffic", "test_mlx5_dc")


@dataclass(frozen=True)
class Outcomes:
    passed: list[str]
    # With the message of each.
    skipped: dict[str, str]
    failed: list[str]


def _excuses(allowance: Allowance, test: str, message: str) -> bool:
    is_listed = any(fnmatchcase(test, pattern) for pattern in allowance.tests)
    return is_listed and re.search(allowance.machine_lacks, message) is not None


def _fail_on(complaints: Iterable[str]) -> None:
    if text := "\n    ".join(complaints):
        raise Failed(text)


class Judge:
    def __init__(
        self, version: int, profiles: tuple[str, ...], allowed: Iterable[Allowance] = ALLOWED
    ):
        self.profiles = profiles
        self.allowed = [allowance for allowance in allowed if allowance.since <= version]
        self.outcomes: dict[str, Outcomes] = {}

    def one_profile(self, profile: str, output: str) -> str:
        """Judges the driver's output, and returns its counts."""
        found = re.search(rf"^{MARK}(.*)$", output, re.MULTILINE)
        if not found:
            raise Failed("the suite did not reach its end")
        outcomes = Outcomes(**json.loads(found[1]))
        _fail_on(f"{test} failed" for test in outcomes.failed)
        if not outcomes.passed:
            raise Failed("no test passed")
        if profile == DEFAULT_PROFILE:
            _fail_on(self._gaps(outcomes))
        self.outcomes[profile] = outcomes
        return f"{len(outcomes.passed)} tests passed, {len(outcomes.skipped)} skipped"

    def all_profiles(self) -> str:
        """Holds the tests that ran nowhere against the list, and the list against them."""
        if missing := [profile for profile in self.profiles if profile not in self.outcomes]:
            raise Skipped(f"the suite has not passed on {', '.join(missing)}")
        ran = {test for each in self.outcomes.values() for test in each.passed}
        messages = self.outcomes[DEFAULT_PROFILE].skipped
        never_ran = {test: message for test, message in messages.items() if test not in ran}
        _fail_on([*self._unexcused(never_ran), *self._stale(ran, set(never_ran))])
        return f"{len(ran)} tests ran on some profile, {len(never_ran)} on none"

    @staticmethod
    def _gaps(outcomes: Outcomes) -> Iterator[str]:
        for module in MUST_PASS:
            if not any(test.startswith(f"{module}.") for test in outcomes.passed):
                yield f"no test of {module} passed"
        for test, message in outcomes.skipped.items():
            if test.partition(".")[0] in MUST_PASS and not _excuses(HUGE_PAGES, test, message):
                yield f"{test} must pass, and skipped: {message}"

    def _unexcused(self, never_ran: dict[str, str]) -> Iterator[str]:
        for test, message in never_ran.items():
            if not any(_excuses(allowance, test, message) for allowance in self.allowed):
                yield f"{test} skipped on every profile, and is not allowed to: {message}"

    def _stale(self, ran: set[str], never_ran: set[str]) -> Iterator[str]:
        for allowance in self.allowed:
            for pattern in allowance.tests:
                named = {test for test in ran | never_ran if fnmatchcase(test, pattern)}
                if not named:
                    yield f"the allowed skip {pattern} names no test"
                elif named & ran and not allowance.machine_lacks:
                    yield f"the allowed skip {pattern} names {min(named & ran)}, which ran"
