"""The results as a Markdown table, and their place in the manual."""

import math
import os
import platform
import re
from pathlib import Path

from contenders import Testbed
from middleware import Middleware
from rows import Result, Round, Row, judge

BEGIN = "<!-- scripts/compare.sh writes from here -->"
END = "<!-- to here -->"


def digits(value: float) -> str:
    """Three significant digits, or all before the point."""
    if value == 0:
        return "0"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def cells(row: Row, result: Result | None) -> list[str]:
    rivals = " or ".join(f"`{rival}`" for rival in row.rivals)
    target = "" if row.target is None else f"{'≥' if row.more_is_better else '≤'} {row.target:g}"
    if result is None:
        return [row.name, f"`{row.ours}`", "", rivals, "", "", target, "**failed**"]
    unit = row.ours.unit.value
    theirs = ratio = ""
    if row.rivals:
        theirs = f"{digits(result.theirs)} {unit}"
        ratio = f"{result.ratio:.2f} ({min(result.ratios):.2f}–{max(result.ratios):.2f})"
    verdict = "**missed**" if result.verdict == "missed" else result.verdict
    return [row.name, f"`{row.ours}`", f"{digits(result.ours)} {unit}", rivals, theirs, ratio,
            target, verdict]


def markdown(lines: list[list[str]]) -> str:
    """The first line is the heading. Columns are padded, so that a terminal shows it well too."""
    widths = [max(map(len, column)) for column in zip(*lines)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in ruled)


def table(rows: list[Row], rounds: list[Round]) -> str:
    """Rows with a target come first."""
    def place(row: Row) -> tuple[bool, str, str, int]:
        return row.target is None, row.ours.unit.name, row.name.rpartition("-")[0], row.ours.size

    lines = [["Row", "uhca", "Figure", "Against", "Figure", "Ratio (range)", "Target", "Result"]]
    lines += [cells(row, judge(row, rounds)) for row in sorted(rows, key=place)]
    return markdown(lines)


def tables(rows: list[Row], rounds: list[Round]) -> str:
    own = [row for row in rows if not isinstance(row.ours, Middleware)]
    middleware = [row for row in rows if isinstance(row.ours, Middleware)]
    parts = [table(own, rounds)] if own else []
    if middleware:
        parts += ["### Middleware against TCP on loopback", table(middleware, rounds)]
    return "\n\n".join(parts)


def conditions(bed: Testbed, rounds: int) -> str:
    cpu_info = Path("/proc/cpuinfo").read_text()
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", cpu_info, re.MULTILINE))
    cpu = facts.pop("model name", platform.machine())
    details = "".join(f"{name} {value}, " for name, value in facts.items())
    kind = "virtual CPUs" if " hypervisor" in cpu_info else "CPUs"
    return (f"Medians of {rounds} round{'s' * (rounds != 1)} on CPUs {bed.cpus[0]} and "
            f"{bed.cpus[1]} of {cpu} ({details}{os.cpu_count()} {kind}), "
            f"Linux {platform.release()}.")


def with_figures(page: str, figures: str) -> str:
    """The page, with what stood between its markers replaced."""
    before, _, rest = page.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"the lines {BEGIN} and {END} are missing")
    return f"{before}{BEGIN}\n\n{figures}\n\n{END}{after}"
