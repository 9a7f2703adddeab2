"""Bandwidth and latency against message size, drawn by gnuplot."""

import subprocess
from collections import defaultdict
from statistics import median

from contenders import Unit
from rows import Round, size_name

OURS, UCX, OTHER, FLOOR = "#0072b2", "#d55e00", "#009e73", "#777777"

# For each panel: the contender, its name in the key, its colour, and whether it is dashed.
SERIES = {
    Unit.BANDWIDTH: [
        ("uhca-floors memcpy", "memcpy", FLOOR, False),
        ("ib_send_bw", "uhca", OURS, False),
        ("uhca bench send_bw --touch", "uhca, receiver reads", OURS, True),
        ("UCX tag_bw", "UCX", UCX, False),
        ("uhca-floors ucx-touch", "UCX, receiver reads", UCX, True),
        ("qperf tcp_bw", "TCP", "#cc79a7", False),
    ],
    Unit.LATENCY: [
        ("ib_send_lat", "uhca", OURS, False),
        ("UCX tag_lat", "UCX", UCX, False),
        ("fi_pingpong -p shm", "libfabric", OTHER, False),
        ("qperf tcp_lat", "TCP", "#cc79a7", False),
        ("uhca-floors line", "one cache line", FLOOR, False),
    ],
}
AXES = {
    Unit.BANDWIDTH: 'set title "Send bandwidth (higher is better)"; set ylabel "GiB/s"\n'
                    "unset logscale y; set yrange [0:*]",
    Unit.LATENCY: 'set title "Send latency (lower is better)"; set ylabel "µs"\n'
                  "set logscale y; set yrange [*:*]",
}
PREAMBLE = """set encoding utf8
set terminal svg size 960,440 font "sans-serif,13" background "white" noenhanced
set multiplot layout 1,2
set logscale x 2; set xlabel "Message size in bytes"
set border 3; set tics nomirror; set grid ytics linecolor "#dddddd" linetype 1
set key below vertical maxrows 3 Left reverse samplen 3 width -3; set bmargin 7.5"""


def panel(unit: Unit, rounds: list[Round]) -> str:
    figures: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for one_round in rounds:
        for contender, figure in one_round.items():
            if contender.unit is unit:
                figures[str(contender)][contender.size].append(figure)
    divisor = 1024 if unit is Unit.BANDWIDTH else 1
    curves, data, sizes = [], [], set()
    for name, title, colour, dashed in SERIES[unit]:
        points = sorted(figures[name].items())
        sizes |= {size for size, _ in points}
        data += [f"{size} {median(values) / divisor}" for size, values in points] + ["e"]
        curves.append(f'"-" title "{title}" with linespoints linewidth 2 linecolor "{colour}" '
                      f"pointsize 0.7 pointtype {6 if dashed else 7} dashtype {1 + dashed}")
    ticks = ", ".join(f'"{size_name(size)}" {size}' for size in sorted(sizes))
    return "\n".join([AXES[unit], f"set xtics ({ticks})",
                      f"set xrange [{min(sizes) / 1.5}:{max(sizes) * 1.5}]",
                      "plot " + ", ".join(curves), *data])


def svg(rounds: list[Round]) -> str:
    script = "\n".join([PREAMBLE, *(panel(unit, rounds) for unit in SERIES), "unset multiplot\n"])
    return subprocess.run(["gnuplot"], input=script, stdout=subprocess.PIPE, encoding="utf-8",
                          timeout=60, check=True).stdout
