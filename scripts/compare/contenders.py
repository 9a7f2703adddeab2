"""How each benchmark is run, and where its output has the figure."""

import csv
import json
import math
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIB = 1 << 10
MIB = 1 << 20


class RunFailed(Exception):
    """A benchmark failed, took too long, or printed no figure."""


class Unit(Enum):
    BANDWIDTH = "MiB/s"
    RATE = "M/s"
    LATENCY = "µs"  # the mean of half a round trip
    CALLS = "calls a message"


@dataclass(frozen=True)
class Testbed:
    build: Path
    cpus: tuple[int, int]  # the server's and the client's
    seconds: int  # the bound on one run
    scale: float  # of the number of iterations

    @property
    def uhca(self) -> str:
        return str(self.build / "bin/uhca")

    def run(self, *words: str) -> str:
        environment = os.environ | {
            "PAIR_CPUS": f"{self.cpus[0]},{self.cpus[1]}",
            "PAIR_SECONDS": str(self.seconds),
            "UCX_TLS": "sm,self",
        }
        # pair.sh bounds its own children, so this limit comes second.
        bounded = ["timeout", "--foreground", "--kill-after=5", str(self.seconds + 5), *words]
        done = subprocess.run(bounded, env=environment, stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, errors="replace", check=False)
        if done.returncode != 0:
            raise RunFailed(f"status {done.returncode}\n{done.stdout}{done.stderr}".strip())
        return done.stdout

    def pair(self, *words: str) -> str:
        return self.run(str(ROOT / "scripts/pair.sh"), *words)

    def pair_on_uhca(self, model: str, *words: str) -> str:
        """On a fabric of its own, whose daemon may run on any CPU."""
        return self.run(self.uhca, "run", "--private", "--model", model, "--",
                        str(ROOT / "scripts/pair.sh"), *words)


@dataclass(frozen=True)
class Contender:
    """One benchmark with its arguments. Equal ones are run once a round."""

    test: str
    size: int
    unit: Unit
    options: str = ""

    def __str__(self) -> str:
        return f"{self.program()} {self.options}".strip()

    def program(self) -> str:
        raise NotImplementedError

    def figure(self, bed: Testbed) -> float:
        raise NotImplementedError

    def measure(self, bed: Testbed) -> float:
        try:
            figure = self.figure(bed)
        except (ValueError, LookupError) as error:
            raise RunFailed(f"no figure in the output: {error}") from error
        if not math.isfinite(figure) or (figure <= 0 and self.unit is not Unit.CALLS):
            raise RunFailed(f"the figure was {figure}")
        return figure

    def iterations(self, bed: Testbed) -> int:
        """The same for all contenders: about a tenth of a second's worth for the fastest."""
        if "-e" in self.options.split():
            nanoseconds = 10_000.0
        elif self.unit is Unit.LATENCY:
            nanoseconds = 400 + self.size / 10
        else:
            nanoseconds = 50 + self.size / 50
        return max(100, round(bed.scale * 1e8 / nanoseconds))

    def counts(self, bed: Testbed) -> list[str]:
        return ["-s", str(self.size), "-n", str(self.iterations(bed))]


@dataclass(frozen=True)
class OnUhca(Contender):
    model: str = "arbel"

    def __str__(self) -> str:
        return super().__str__() + ("" if self.model == "arbel" else f" on {self.model}")

    def iterations(self, bed: Testbed) -> int:
        """-n counts for each QP, and must be whole lists."""
        given = dict(re.findall(r"-([qlt]) (\d+)", self.options))
        qps, list_length = int(given.get("q", 1)), int(given.get("l", 1))
        # With several QPs, perftest miscounts a last, shorter run of unsignalled requests and may
        # stop polling too soon. Such a run is as long as the queue is deep.
        unit = int(given.get("t", list_length)) if qps > 1 else list_length
        return unit * math.ceil(max(100, super().iterations(bed) // qps) / unit)


class Perftest(OnUhca):
    def program(self) -> str:
        return f"ib_{self.test}"

    def figure(self, bed: Testbed) -> float:
        # Its table has only two decimals. Without -N it spends quadratic time on finding a peak.
        wanted = {
            Unit.BANDWIDTH: ["--output=bandwidth", "-N"],
            Unit.RATE: ["--output=message_rate", "-N"],
            Unit.LATENCY: ["--output=latency"],
        }[self.unit]
        output = self.pair(bed, self.program(), "-F", *wanted, *self.counts(bed),
                           *self.options.split())
        return float(output.split()[-1])

    def pair(self, bed: Testbed, *words: str) -> str:
        return bed.pair_on_uhca(self.model, *words)


class CabledPerftest(Perftest):
    """Between two fabrics, whose daemons share the CPUs with the two ends."""

    def __str__(self) -> str:
        return f"{super().__str__()} across a cable"

    def pair(self, bed: Testbed, *words: str) -> str:
        return bed.run(str(ROOT / "scripts/cabled_pair.sh"), bed.uhca, *words)


class Harness(OnUhca):
    def program(self) -> str:
        return f"uhca bench {self.test}"

    def command(self, bed: Testbed) -> list[str]:
        return [bed.uhca, "bench", self.test, "--json", *self.options.split()]

    def figure(self, bed: Testbed) -> float:
        if self.unit is Unit.CALLS:
            # Set-up and exit make the same calls in a short run as in a long one.
            few, many = 100, 100 + math.ceil(bed.scale * 100_000)
            extra = self.system_calls(bed, many) - self.system_calls(bed, few)
            return max(0, extra) / (2 * (many - few))
        report = json.loads(bed.pair_on_uhca(self.model, *self.command(bed), *self.counts(bed)))
        key, divisor = {
            Unit.BANDWIDTH: ("bytes_per_second", MIB),
            Unit.RATE: ("messages_per_second", 1_000_000),
            Unit.LATENCY: ("mean_us", 1),
        }[self.unit]
        return float(report["results"][0][key]) / divisor

    def system_calls(self, bed: Testbed, iterations: int) -> int:
        """Of both ends, in all their threads."""
        with tempfile.TemporaryDirectory() as folder:
            bed.pair_on_uhca(self.model, "strace", "-ff", "-o", f"{folder}/calls",
                             *self.command(bed), "-s", str(self.size), "-n", str(iterations))
            return sum(trace.read_bytes().count(b"\n") for trace in Path(folder).iterdir())


class Ucx(Contender):
    def program(self) -> str:
        return f"UCX {self.test}"

    def figure(self, bed: Testbed) -> float:
        output = bed.pair(*self.command(self.test, self.size, self.iterations(bed)))
        return self.figure_in(output, self.unit)

    @staticmethod
    def command(test: str, size: int, iterations: int) -> list[str]:
        return ["ucx_perftest", "-t", test, "-s", str(size), "-n", str(iterations),
                "-w", str(iterations // 10), "-f", "-v"]

    @staticmethod
    def figure_in(output: str, unit: Unit) -> float:
        result = list(csv.DictReader(output.splitlines()[-2:]))[0]
        if unit is Unit.BANDWIDTH:
            return float(result["overall_bw"])
        if unit is Unit.RATE:
            return float(result["overall_mr"]) / 1e6
        return float(result["overall_lat"])


class Libfabric(Contender):
    def program(self) -> str:
        return f"fi_pingpong -p {self.test}"

    def figure(self, bed: Testbed) -> float:
        output = bed.pair("fi_pingpong", "-p", self.test, "-e", "rdm", "-S", str(self.size),
                          "-I", str(self.iterations(bed)))
        return self.microseconds_in(output, self.size)

    @staticmethod
    def microseconds_in(output: str, size: int) -> float:
        names, values = (line.split() for line in output.splitlines()[-2:])
        # Bytes a microsecond, which has more digits than its usec/xfer.
        return size / float(values[names.index("MB/sec")])


class Qperf(Contender):
    def program(self) -> str:
        return f"qperf {self.test}"

    def figure(self, bed: Testbed) -> float:
        return self.figure_in(bed.pair(*self.command(self.test, self.size)), self.unit)

    @staticmethod
    def command(test: str, size: int, *options: str) -> list[str]:
        return ["qperf", "-t", "1", "-m", str(size), "-uu", *options, test]

    @staticmethod
    def figure_in(output: str, unit: Unit) -> float:
        value = float(output.split("=")[1].split()[0])  # in bytes a second, or nanoseconds
        return value / MIB if unit is Unit.BANDWIDTH else value / 1000


class Floors(Contender):
    def program(self) -> str:
        return f"uhca-floors {self.test}"

    def figure(self, bed: Testbed) -> float:
        server, client = bed.cpus
        return float(bed.run(str(bed.build / "bench/floors/uhca-floors"), self.test,
                             *self.counts(bed), "--cpus", str(client), str(server)))
