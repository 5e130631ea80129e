import json
import tempfile
import unittest
from pathlib import Path

from compat.case import Failed

from .cross_process import Latency
from .in_process import read_estimate
from .row import Row, Target, bandwidth, compared, duration, show


def line(target: Target, ours: list[float], theirs: list[float]) -> str:
    row = Row("name", "Work", "Other", target, lambda: compared(ours, theirs, duration))
    return show(row, row.measure())


class Table(unittest.TestCase):
    def test_a_row_compares_medians(self) -> None:
        self.assertEqual(
            line(Target(2), [1500, 90_000, 1400], [1000, 1, 1001]),
            "| `name` | Work | 1.50 µs | Other: 1.00 µs | 1.50× | ≤ 2× | met |",
        )

    def test_a_bound_holds_in_its_own_direction(self) -> None:
        for is_least, ours, is_met in (
            (False, 200, True),
            (False, 201, False),
            (True, 200, True),
            (True, 199, False),
        ):
            result = line(Target(2, is_least), [ours], [100]).split("|")[-2].strip()
            self.assertEqual(result, "met" if is_met else "**missed**")

    def test_a_reason_stays_in_its_cell(self) -> None:
        row = Row("name", "Work", "", Target(1), lambda: compared([1], [1], bandwidth))
        self.assertTrue(show(row, "skipped: a | b\nc").endswith(r"| skipped: a \| b c |"))


class Figures(unittest.TestCase):
    def test_perftests_columns(self) -> None:
        output = " 8       50000    4.10    950.25    5.41    6.02    3.30    18.50    60.75\n"
        self.assertEqual(Latency.parse(output), Latency(median=5410, mean=6020, p99=18500))
        with self.assertRaises(Failed):
            Latency.parse(output.replace("50000", "49999"))

    def test_criterions_median_is_for_one_message(self) -> None:
        files = {
            "benchmark": {"function_id": "rc", "throughput": {"Elements": 32}},
            "estimates": {"median": {"point_estimate": 3200}, "mean": {"point_estimate": 1}},
        }
        with tempfile.TemporaryDirectory() as directory:
            for name, content in files.items():
                Path(directory, f"{name}.json").write_text(json.dumps(content))
            self.assertEqual(read_estimate(Path(directory)), ("rc", 100))
