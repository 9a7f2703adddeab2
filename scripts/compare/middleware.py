"""Programs that run over uhca and, as they are, over TCP. `test` names the transport."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from contenders import MIB, ROOT, Contender, Libfabric, Qperf, Testbed, Ucx, Unit


@dataclass(frozen=True)
class Middleware(Contender):
    def run(self, bed: Testbed, *words: str) -> str:
        """In a network namespace that has an interface, since libfabric ignores loopback."""
        on_uhca = [] if self.test == "tcp" else [bed.uhca, "run", "--private", "--"]
        return bed.run(str(ROOT / "scripts/isolated.sh"), *on_uhca, *words)

    def pair(self, bed: Testbed, *words: str, variables: tuple[str, ...] = ()) -> str:
        return self.run(bed, "env", f"PAIR_UHCA={bed.uhca}", *variables,
                        str(ROOT / "scripts/pair.sh"), *words)

    def iterations(self, bed: Testbed) -> int:
        """About half a second's worth over TCP."""
        return max(10, round(bed.scale * 5e8 / (10_000 + self.size / 4)))

    def from_seconds(self, one_way: float) -> float:
        return one_way * 1e6 if self.unit is Unit.LATENCY else self.size / one_way / MIB


class UcxOver(Middleware):
    def benchmark(self) -> str:
        return "tag_lat" if self.unit is Unit.LATENCY else "tag_bw"

    def program(self) -> str:
        return f"UCX {self.benchmark()} on {self.test}"

    def figure(self, bed: Testbed) -> float:
        # rc_verbs sets its connections up over UD.
        transports, device = {"rc_verbs": ("rc_verbs,ud_verbs", "mthca0:1"),
                              "ud_verbs": ("ud_verbs", "mthca0:1"), "tcp": ("tcp", "lo")}[self.test]
        words = Ucx.command(self.benchmark(), self.size, self.iterations(bed))
        variables = (f"UCX_TLS={transports}", f"UCX_NET_DEVICES={device}")
        return Ucx.figure_in(self.pair(bed, *words, variables=variables), self.unit)


class OpenMpi(Middleware):
    TRANSPORTS = {
        "ucx": "pml=ucx btl=self opal_common_ucx_devices=any",
        "openib": "pml=ob1 btl=openib,self btl_openib_allow_ib=1 btl_openib_if_include=mthca0:1",
        "tcp": "pml=ob1 btl=tcp,self btl_tcp_if_include=lo",
    }

    def program(self) -> str:
        return f"NPopenmpi on {self.test}"

    def figure(self, bed: Testbed) -> float:
        settings = [f"OMPI_MCA_{one}" for one in self.TRANSPORTS[self.test].split()]
        size = str(self.size)
        with tempfile.TemporaryDirectory() as folder:
            # It makes three trials.
            self.run(bed, "env", f"HOME={folder}", "UCX_TLS=rc_verbs,ud_verbs,self", *settings,
                     "mpirun", "--allow-run-as-root", "-n", "2", "--bind-to", "cpu-list:ordered",
                     "--cpu-list", f"{bed.cpus[0]},{bed.cpus[1]}", "NPopenmpi", "-p", "0",
                     "-l", size, "-u", size, "-n", str(self.iterations(bed) // 3),
                     "-o", f"{folder}/figures")
            mebibits_a_second = float(Path(folder, "figures").read_text().split()[1])
        return self.from_seconds(self.size * 8 / (mebibits_a_second * MIB))


class LibfabricOver(Middleware):
    def program(self) -> str:
        return f"fi_pingpong -p {self.test}"

    def figure(self, bed: Testbed) -> float:
        output = self.pair(bed, "fi_pingpong", "-p", self.test, "-e", "msg", "-S", str(self.size),
                           "-I", str(self.iterations(bed)), variables=("PAIR_ADDRESS=10.77.0.1",))
        return self.from_seconds(Libfabric.microseconds_in(output, self.size) / 1e6)


class Rstream(Middleware):
    def program(self) -> str:
        return f"rstream on {self.test}"

    def figure(self, bed: Testbed) -> float:
        count = str(self.iterations(bed))
        shape = ["-I", count, "-C", "1"] if self.unit is Unit.LATENCY else ["-I", "1", "-C", count]
        sockets = ["-T", "s"] if self.test == "tcp" else []
        output = self.pair(bed, "rstream", "-S", str(self.size), *shape, *sockets)
        return self.from_seconds(float(output.split()[-1]) / 1e6)


class QperfOver(Middleware):
    def program(self) -> str:
        return f"qperf {self.test}_{'lat' if self.unit is Unit.LATENCY else 'bw'}"

    def figure(self, bed: Testbed) -> float:
        words = Qperf.command(self.program().split()[1], self.size, *self.options.split())
        return Qperf.figure_in(self.pair(bed, *words), self.unit)
