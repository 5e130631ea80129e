import unittest

from . import judge
from .gauges import DESCRIPTORS, MAPPINGS, PRIVATE, SHARED, Gauge
from .judge import Span


def grows(what: str, series: list[int]) -> bool:
    return any(judge.growth(Gauge("hub", what), series))


class Growth(unittest.TestCase):
    def test_one_lost_descriptor_fails(self) -> None:
        self.assertTrue(grows(DESCRIPTORS, [9] * 10 + [10] * 10))

    def test_the_warm_up_and_a_passing_peak_do_not(self) -> None:
        self.assertFalse(grows(DESCRIPTORS, [1, 2, 3, 4] + [9] * 14 + [30, 9]))

    def test_memory_has_some_slack(self) -> None:
        for what, slack in ((PRIVATE, 96), (SHARED, 1024), (MAPPINGS, 8)):
            self.assertFalse(grows(what, [5000] * 10 + [5000 + slack] * 10))
            self.assertTrue(grows(what, [5000] * 10 + [5001 + slack] * 10))


class Progress(unittest.TestCase):
    def test_a_gap_or_a_slowdown_fails(self) -> None:
        self.assertFalse(any(judge.stalls("slot 0", [50.0] * 10 + [35.0] * 10)))
        self.assertTrue(any(judge.stalls("slot 0", [50.0] * 10 + [29.0] * 10)))
        self.assertTrue(any(judge.stalls("slot 0", [50.0] * 10 + [0.0] + [50.0] * 9)))


class Breaks(unittest.TestCase):
    def test_only_an_outage_of_that_peer_at_that_time_explains_one(self) -> None:
        broken = [(Span(4, 10, 20), "no answer")]
        for outage, explains in (
            (Span(4, 15, 30), True),
            (Span(4, 0, 10), True),
            (Span(5, 15, 30), False),
            (Span(4, 21, 30), False),
            (Span(4, 0, 9), False),
        ):
            self.assertEqual(not any(judge.unexplained(broken, [outage])), explains, outage)
