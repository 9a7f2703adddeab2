"""scripts/compare.sh: its arithmetic on made-up figures, and a tiny run of each kind of program."""

import os
import subprocess
import sys
import unittest
from pathlib import Path
from xml.etree import ElementTree

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts/compare"
sys.path.insert(0, str(SCRIPTS))

import plot  # noqa: E402
import report  # noqa: E402
from rows import all_rows, judge  # noqa: E402

ROWS = {row.name: row for row in all_rows()}
BUILD = Path(os.environ["UHCA_BIN"]).parents[1]


def compare(*words: str, script: str = "main.py") -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-B", str(SCRIPTS / script), "--build", str(BUILD), *words]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=500, check=False)


class Judging(unittest.TestCase):
    def outcome(self, name: str, *rounds: tuple[float, ...]) -> tuple[float, str]:
        row = ROWS[name]
        result = judge(row, [dict(zip(row.contenders, figures)) for figures in rounds])
        assert result is not None
        return result.ratio, result.verdict

    def test_ratios_are_taken_within_a_round(self) -> None:
        # The ratio of the medians would be 2, and meet the target.
        self.assertEqual(self.outcome("send-bw-4K", (1, 1), (4, 4), (6, 2)), (1, "missed"))

    def test_more_bandwidth_and_less_latency_are_better(self) -> None:
        self.assertEqual(self.outcome("send-bw-4K", (4, 2)), (2, "met"))
        self.assertEqual(self.outcome("send-lat-4K", (4, 2)), (2, "missed"))
        self.assertEqual(self.outcome("send-lat-4K", (1, 2)), (0.5, "met"))

    def test_the_best_rival_counts(self) -> None:
        self.assertEqual(self.outcome("threaded-lat-8", (4, 3, 2)), (2, "missed"))

    def test_a_round_with_a_failed_run_is_left_out(self) -> None:
        self.assertEqual(self.outcome("send-bw-4K", (6, 2), (1,)), (3, "met"))
        self.assertIn("failed", report.table([ROWS["send-bw-4K"]], [{}]))


class Publishing(unittest.TestCase):
    def test_only_the_text_between_the_markers_changes(self) -> None:
        page = f"before\n{report.BEGIN}\nold\n{report.END}\nafter\n"
        self.assertEqual(report.with_figures(page, "new"), page.replace("old", "\nnew\n"))
        self.assertRaises(ValueError, report.with_figures, "no markers", "new")

    def test_every_curve_of_the_plot_has_a_contender(self) -> None:
        figures = {one: float(one.size) for row in ROWS.values() for one in row.contenders}
        labels = set(ElementTree.fromstring(plot.svg([figures])).itertext())
        for unit, curves in plot.SERIES.items():
            for name, title, _, _ in curves:
                self.assertIn(name, {str(one) for one in figures if one.unit is unit})
                self.assertIn(title, labels)


class Running(unittest.TestCase):
    def test_each_kind_of_program_gives_a_figure(self) -> None:
        names = ["send-bw-64K", "floor-bw-64K", "touch-bw-64K", "libfabric-lat-4K", "events-lat-8",
                 "write-lat-8", "list-rate-8", "threaded-calls-8", "cable-bw-64K",
                 "mpi-openib-lat-8", "rstream-bw-64K"]
        done = compare("--rounds", "1", "--scale", "0.001", "--timeout", "120", *names)
        self.assertEqual(done.returncode, 0, done.stderr)
        for name in names:
            self.assertRegex(done.stdout, rf"\| {name} +\| `[^|]+\| \d")

    def test_a_failed_run_fails_the_comparison(self) -> None:
        done = compare("--build", "/nonexistent", "write-lat-8")
        self.assertEqual(done.returncode, 1)
        self.assertIn("**failed**", done.stdout)

    def test_bad_input_gets_one_line(self) -> None:
        for words, cause in ((["no-such-row"], "no row matches"), (["-r", "0"], "--rounds"),
                             (["--cpus", "0", "0"], "two different CPUs"),
                             (["--docs", "/nonexistent"], "cannot update")):
            done = compare(*words)
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, rf"\Acompare.sh: .*{cause}.*\n\Z")


class BringUp(unittest.TestCase):
    def test_opensm_brings_up_a_small_tree_on_each_contender(self) -> None:
        done = compare("--rounds", "1", "--hosts", "16", "--load", "54", script="bring_up.py")
        self.assertEqual(done.returncode, 0, done.stderr)
        for name in ("ibsim", "uhca", "The floor", "`--sm none`", "`--sm builtin`"):
            self.assertRegex(done.stdout, rf"\| {name} +\| \d")


if __name__ == "__main__":
    unittest.main()
