"""The comparisons, their targets, and how the rounds are judged."""

from dataclasses import dataclass, replace
from statistics import median

from contenders import (KIB, MIB, CabledPerftest, Contender, Floors, Harness, Libfabric, Perftest,
                        Qperf, Ucx, Unit)
from middleware import LibfabricOver, Middleware, OpenMpi, QperfOver, Rstream, UcxOver

# What one round measured. A run that failed has no entry.
Round = dict[Contender, float]


@dataclass(frozen=True)
class Row:
    name: str
    ours: Contender
    # The best of these is the yardstick. With none, the target applies to our figure itself.
    rivals: tuple[Contender, ...]
    target: float | None

    @property
    def contenders(self) -> tuple[Contender, ...]:
        return (self.ours, *self.rivals)

    @property
    def more_is_better(self) -> bool:
        return self.ours.unit in (Unit.BANDWIDTH, Unit.RATE)


@dataclass(frozen=True)
class Result:
    row: Row
    ours: float
    theirs: float
    ratios: list[float]

    @property
    def ratio(self) -> float:
        return median(self.ratios)

    @property
    def verdict(self) -> str:
        target = self.row.target
        if target is None:
            return ""
        met = self.ratio >= target if self.row.more_is_better else self.ratio <= target
        return "met" if met else "missed"


def judge(row: Row, rounds: list[Round]) -> Result | None:
    """From the rounds in which all of the row's contenders ran. None if there was none."""
    best = max if row.more_is_better else min
    pairs = [(figures[row.ours], best((figures[rival] for rival in row.rivals), default=1.0))
             for figures in rounds if all(one in figures for one in row.contenders)]
    if not pairs:
        return None
    ours, theirs = zip(*pairs)
    return Result(row, median(ours), median(theirs), [a / b for a, b in pairs])


def size_name(size: int) -> str:
    for suffix, unit in (("M", MIB), ("K", KIB)):
        if size >= unit:
            return f"{size // unit}{suffix}"
    return str(size)


def all_rows() -> list[Row]:
    """In the order in which they run, which keeps a row's contenders close in time."""
    rows: list[Row] = []

    def add(name: str, ours: Contender, target: float | None, *rivals: Contender) -> None:
        rows.append(Row(f"{name}-{size_name(ours.size)}", ours, rivals, target))

    for size in (4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB):
        send = Perftest("send_bw", size, Unit.BANDWIDTH)
        add("send-bw", send, 5 if size == 64 * KIB else 2, Ucx("tag_bw", size, Unit.BANDWIDTH))
        memcpy = Floors("memcpy", size, Unit.BANDWIDTH)
        add("floor-bw", send, None, memcpy)
        if size in (64 * KIB, MIB):
            add("write-bw", replace(send, test="write_bw"), 0.85, memcpy)
            add("read-bw", replace(send, test="read_bw"), 0.85, memcpy)
            add("touch-bw", Harness("send_bw", size, Unit.BANDWIDTH, "--touch"), 2,
                Floors("ucx-touch", size, Unit.BANDWIDTH))
            add("tcp-bw", send, None, Qperf("tcp_bw", size, Unit.BANDWIDTH))

    add("cable-bw", CabledPerftest("send_bw", 64 * KIB, Unit.BANDWIDTH), 0.5,
        Floors("tls", 64 * KIB, Unit.BANDWIDTH), Floors("tls", MIB, Unit.BANDWIDTH))

    for size in (MIB, 64 * KIB, 4 * KIB, 8):
        latency = Perftest("send_lat", size, Unit.LATENCY)
        add("send-lat", latency, 1 if size == 8 else 0.5, Ucx("tag_lat", size, Unit.LATENCY))
        add("libfabric-lat", latency, None, Libfabric("shm", size, Unit.LATENCY))

    own_latency = Harness("send_lat", 8, Unit.LATENCY)
    awkward = replace(own_latency, options="--threaded --unaligned")
    add("threaded-lat", awkward, 1.5, latency, own_latency)
    add("wr-api-lat", replace(own_latency, options="--wr-api"), 1.25, own_latency)
    add_variants(rows, "lat", latency, 1.25)
    # Not 0, since the calls of two set-ups differ by a few.
    add("threaded-calls", replace(awkward, unit=Unit.CALLS), 0.001)

    write = replace(latency, test="write_lat")
    add("write-lat", write, 1.5, Floors("line", 8, Unit.LATENCY))
    add("same-line-lat", write, None, Floors("same-line", 8, Unit.LATENCY))
    add("events-lat", replace(latency, options="-e"), 1, Qperf("tcp_lat", 8, Unit.LATENCY))

    own_rate = Harness("send_bw", 8, Unit.RATE)
    add("wr-api-rate", replace(own_rate, options="--wr-api"), 1 / 1.25, own_rate)
    rate = Perftest("send_bw", 8, Unit.RATE)
    ucx_rate = Ucx("tag_bw", 8, Unit.RATE)
    add("list-rate", replace(own_rate, options="-l 32"), 2, ucx_rate)
    add("send-rate", rate, 1, ucx_rate)
    add_variants(rows, "rate", rate, 1 / 1.25)
    # The deepest queues of which 1,000 fit one CQ.
    add("1000-qps-rate", replace(rate, options="-t 64 -r 128 -q 1000"), 0.5, rate)
    return rows + middleware_rows()


def middleware_rows() -> list[Row]:
    """Each program against itself over TCP."""
    latency = [(8, Unit.LATENCY)]
    bandwidth = [(64 * KIB, Unit.BANDWIDTH), (MIB, Unit.BANDWIDTH)]
    rows: list[Row] = []

    def add(name: str, program: type[Middleware], transport: str, sizes: list[tuple[int, Unit]],
            polls: bool = True, options: str = "") -> None:
        for size, unit in sizes:
            kind, polling_target = ("lat", 0.2) if unit is Unit.LATENCY else ("bw", 2)
            rows.append(Row(f"{name}-{kind}-{size_name(size)}",
                            program(transport, size, unit, options), (program("tcp", size, unit),),
                            polling_target if polls else 1))

    add("ucx-rc", UcxOver, "rc_verbs", latency + bandwidth)
    add("ucx-ud", UcxOver, "ud_verbs", latency + bandwidth[1:])
    add("mpi-ucx", OpenMpi, "ucx", latency + bandwidth)
    add("mpi-openib", OpenMpi, "openib", latency + bandwidth)
    add("fi-verbs", LibfabricOver, "verbs", latency + bandwidth)
    add("rstream", Rstream, "rsockets", latency + bandwidth)
    add("qperf-events", QperfOver, "rc", latency + bandwidth[1:], polls=False)
    add("qperf-polls", QperfOver, "rc", latency + bandwidth[1:], options="-cp1")
    return rows


def add_variants(rows: list[Row], kind: str, arbel_rc: Perftest, target: float) -> None:
    variants = {
        "tavor": replace(arbel_rc, model="tavor"),
        "uc": replace(arbel_rc, options="-c UC"),
        "ud": replace(arbel_rc, options="-c UD"),
        "srq": replace(arbel_rc, options="--use-srq"),
    }
    for name, variant in variants.items():
        rows.append(Row(f"{name}-{kind}-{size_name(variant.size)}", variant, (arbel_rc,), target))
