"""Each way in which the judge must fail. From `scripts/`, `python3 -m unittest` runs them."""

import json
import unittest

from ...case import Failed, Skipped
from .allowed_skips import HUGE_PAGES, Allowance
from .driver import MARK
from .judge import MUST_PASS, Judge

CORE = [f"{module}.Case.test" for module in MUST_PASS]
HUGE = "test_odp.Case.test_rc_huge_traffic"
GPU = Allowance(("test_gpu.*",), "no GPU")


def output(passed: list[str], skipped: dict[str, str], failed: tuple[str, ...] = ()) -> str:
    return "noise\n" + MARK + json.dumps({"passed": passed, "skipped": skipped, "failed": failed})


def verdict(allowed: list[Allowance], skipped: dict[str, str], pass_on_efa: list[str]) -> str:
    judge = Judge(44, ("roce", "efa"), allowed)
    judge.one_profile("roce", output(CORE, skipped))
    judge.one_profile("efa", output(CORE + pass_on_efa, {}))
    return judge.all_profiles()


class OneProfile(unittest.TestCase):
    def fails(self, complaint: str, profile: str, text: str) -> None:
        with self.assertRaisesRegex(Failed, complaint):
            Judge(44, (profile,)).one_profile(profile, text)

    def test_a_failure_an_early_end_and_an_empty_run_fail(self) -> None:
        self.fails("a.B.c failed", "ib", output(CORE, {}, ("a.B.c",)))
        self.fails("did not reach its end", "ib", "Ran 3 tests\n\nOK\n")
        self.fails("no test passed", "ib", output([], {"a.B.c": "no device"}))

    def test_the_core_modules_must_pass_on_the_default_profile(self) -> None:
        self.fails("no test of test_odp", "roce", output(CORE[1:], {}))
        self.fails("must pass", "roce", output(CORE, {"test_mlx5_dc.Case.other": "huge pages"}))
        self.fails("must pass", "roce", output(CORE, {HUGE: "ODP is not supported"}))
        counts = Judge(44, ("roce",)).one_profile("roce", output(CORE, {HUGE: "no huge pages"}))
        self.assertEqual(counts, "3 tests passed, 1 skipped")


class AllProfiles(unittest.TestCase):
    def test_a_skip_must_be_listed_or_run_elsewhere(self) -> None:
        skipped = {"test_gpu.A.b": "", "test_srd.A.b": ""}
        counts = verdict([GPU], skipped, ["test_srd.A.b"])
        self.assertEqual(counts, "4 tests ran on some profile, 1 on none")
        with self.assertRaisesRegex(Failed, "test_srd.A.b skipped on every profile"):
            verdict([GPU], skipped, [])

    def test_an_entry_is_stale_if_it_names_nothing_or_a_test_that_ran(self) -> None:
        with self.assertRaisesRegex(Failed, "names no test"):
            verdict([GPU], {}, [])
        with self.assertRaisesRegex(Failed, "names test_gpu.A.c, which ran"):
            verdict([GPU], {"test_gpu.A.b": ""}, ["test_gpu.A.c"])

    def test_an_entry_for_a_later_version_excuses_nothing(self) -> None:
        with self.assertRaisesRegex(Failed, "skipped on every profile"):
            verdict([Allowance(GPU.tests, "", since=56)], {"test_gpu.A.b": ""}, [])

    def test_what_a_machine_lacks_may_run_but_not_skip_for_another_cause(self) -> None:
        other = "test_parent_domain.A.test_huge_page_traffic"
        self.assertIn("0 on none", verdict([HUGE_PAGES], {}, [HUGE, other]))
        with self.assertRaisesRegex(Failed, "skipped on every profile"):
            verdict([HUGE_PAGES], {other: "no parent domains"}, [HUGE])

    def test_there_is_no_verdict_without_every_profile(self) -> None:
        with self.assertRaisesRegex(Skipped, "roce"):
            Judge(44, ("roce",)).all_profiles()
