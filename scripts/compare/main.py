"""Measures uhca against its peers and this machine's floors. See docs/performance.md."""

import argparse
import os
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NoReturn

import plot
import report
from contenders import ROOT, RunFailed, Testbed
from rows import Round, Row, all_rows


def die(message: str) -> NoReturn:
    sys.exit(f"compare.sh: {message}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare.sh", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="names or patterns, such as 'send-*' (default: all)")
    add("--list", action="store_true", help="name the rows, and measure nothing")
    add("-r", "--rounds", type=int, default=5, help="default: %(default)s")
    add("--scale", type=float, default=1, help="multiplies the iterations of each run")
    add("--cpus", type=int, nargs=2, metavar="CPU", help="default: two cores that share a socket")
    add("--timeout", type=int, default=30, metavar="SECONDS", help="for each run (default: 30)")
    add("--docs", type=Path, default=ROOT / "docs", metavar="FOLDER",
        help="where a run of all rows updates performance.md and .svg (default: docs)")
    add("--build", type=Path, default=ROOT / "build", help=argparse.SUPPRESS)
    add("--check", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in ("rounds", "scale", "timeout"):
        if not 0 < getattr(options, name) <= 10_000:
            die(f"--{name} must be above 0 and at most 10000")
    return options


def choose_rows(patterns: list[str]) -> list[Row]:
    rows = all_rows()
    for pattern in patterns:
        if not any(fnmatchcase(row.name, pattern) for row in rows):
            die(f"no row matches {pattern!r}; see --list")
    return [row for row in rows if any(fnmatchcase(row.name, one) for one in patterns or ["*"])]


def choose_cpus(given: list[int] | None) -> tuple[int, int]:
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        die("both ends of a benchmark spin, so it needs two CPUs")
    if given:
        if len(set(given) & set(allowed)) != 2:
            die(f"--cpus takes two different CPUs out of {allowed}")
        return given[0], given[1]

    def shares(cpu: int, level: str) -> bool:
        first, other = (Path(f"/sys/devices/system/cpu/cpu{number}/topology/{level}").read_text()
                        for number in (allowed[0], cpu))
        return first == other

    return allowed[0], min(allowed[1:], key=lambda cpu: (shares(cpu, "thread_siblings"),
                                                         not shares(cpu, "core_siblings")))


def run_rounds(rows: list[Row], count: int, bed: Testbed) -> tuple[list[Round], bool]:
    """Also says whether every run succeeded. A contender that fails is not run again."""
    order = list(dict.fromkeys(one for row in rows for one in row.contenders))
    rounds: list[Round] = []
    complete = True
    for number in range(1, count + 1):
        figures: Round = {}
        for contender in order:
            title = f"round {number}/{count}: {contender}, {contender.size} B"
            began = time.monotonic()
            try:
                figures[contender] = contender.measure(bed)
            except RunFailed as failure:
                complete = False
                print(f"{title} failed: {failure}", file=sys.stderr)
                continue
            print(f"{title}: {report.digits(figures[contender])} {contender.unit.value} "
                  f"(took {time.monotonic() - began:.1f} s)", file=sys.stderr)
        rounds.append(figures)
        # Backwards each time, so that nobody always has the same predecessor.
        order = list(reversed(figures))
    return rounds, complete


def page_with(page: Path, figures: str) -> str:
    try:
        return report.with_figures(page.read_text(encoding="utf-8"), figures)
    except (OSError, ValueError) as error:
        die(f"cannot update {page}: {error}")


def main() -> None:
    options = parse_options()
    rows = choose_rows(options.rows)
    if options.list:
        for row in rows:
            print(f"{row.name:20}", " against ".join(map(str, row.contenders[:2])))
        return
    bed = Testbed(options.build.resolve(), choose_cpus(options.cpus), options.timeout,
                  options.scale)
    page = options.docs / "performance.md"
    publishing = rows == all_rows()
    if publishing:
        page_with(page, "")  # fails now rather than after minutes
    if options.check:
        return

    rounds, complete = run_rounds(rows, options.rounds, bed)
    figures = f"{report.conditions(bed, options.rounds)}\n\n{report.tables(rows, rounds)}"
    print(figures)
    if not complete:
        die("some runs failed, as shown above" + f"; {page} is unchanged" * publishing)
    if publishing:
        picture = page.with_suffix(".svg")
        picture.write_text(plot.svg(rounds), encoding="utf-8")
        link = f"![Send bandwidth and latency by message size]({picture.name})"
        page.write_text(page_with(page, f"{link}\n\n{figures}"), encoding="utf-8")
        print(f"Wrote {page} and {picture}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
