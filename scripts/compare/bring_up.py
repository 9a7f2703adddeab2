"""Times OpenSM on a fat tree under uhca and under ibsim, and uhca's loading of a larger one."""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

import report
from contenders import ROOT, RunFailed, Testbed

OPENSM = "/usr/sbin/opensm"
UMAD2SIM = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/umad2sim/libumad2sim.so"


@dataclass(frozen=True)
class Tree:
    file: Path
    hosts: int
    switches: int
    ports: int

    def __str__(self) -> str:
        return f"{self.hosts:,} hosts and {self.switches:,} switches"


@dataclass(frozen=True)
class Subnet:
    pid: int  # of the process that simulates it
    launcher: list[str]  # puts a command on it


@dataclass(frozen=True)
class BringUp:
    """In seconds."""

    elapsed: float
    opensm_cpu: float
    subnet_cpu: float


def make_tree(bed: Testbed, hosts: int) -> Tree:
    text = bed.run(bed.uhca, "fat-tree", str(hosts), "--levels", "3")
    file = Path(f"{hosts}.topo").resolve()
    file.write_text(text, encoding="utf-8")
    radixes = [int(radix) for radix in re.findall(r"^Switch\s+(\d+)", text, re.MULTILINE)]
    return Tree(file, hosts, len(radixes), 2 * (hosts + len(radixes)) + sum(radixes))


@contextmanager
def on_uhca(bed: Testbed, tree: Tree, manager: str = "none") -> Iterator[Subnet]:
    with tempfile.TemporaryDirectory() as folder:
        uhca = ["env", f"UHCA_FABRIC={folder}/fabric", bed.uhca]
        bed.run(*uhca, "up", "--topology", str(tree.file), "--sm", manager)
        try:
            launcher = [*uhca, "run", "--node", "node0", "--"]
            bed.run(*launcher, "true")
            yield Subnet(json.loads(bed.run(*uhca, "status", "--json"))["daemon_pid"], launcher)
        finally:
            bed.run(*uhca, "down")


@contextmanager
def on_ibsim(bed: Testbed, tree: Tree) -> Iterator[Subnet]:
    name = f"uhca-bring-up-{os.getpid()}"
    env = ["env", f"IBSIM_SOCKNAME={name}"]
    sizes = ["-N", str(2 * (tree.hosts + tree.switches)), "-S", str(2 * tree.switches),
             "-P", str(tree.ports)]
    with subprocess.Popen([*env, "ibsim", "--start", "--no-console", *sizes, tree.file],
                          stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as ibsim:
        try:
            deadline = time.monotonic() + bed.seconds
            while f"@{name}:ctl" not in Path("/proc/net/unix").read_text(errors="replace"):
                if ibsim.poll() is not None or time.monotonic() > deadline:
                    raise RunFailed("ibsim did not start")
                time.sleep(0.01)
            yield Subnet(ibsim.pid, [*env, f"LD_PRELOAD={UMAD2SIM}"])
        finally:
            ibsim.kill()


@contextmanager
def inside_opensm(bed: Testbed, tree: Tree) -> Iterator[Subnet]:
    """The floor. The fabric only provides the files by which OpenSM finds its port."""
    with on_uhca(bed, tree) as outer:
        library = bed.build / "bench/floors/libinner_subnet.so"
        preloading = ["sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"', str(library)]
        yield Subnet(outer.pid,
                     [*outer.launcher, "env", f"UHCA_INNER_TOPOLOGY={tree.file}", *preloading])


Contender = Callable[[Testbed, Tree], AbstractContextManager[Subnet]]
CONTENDERS: dict[str, Contender] = {"ibsim": on_ibsim, "uhca": on_uhca, "The floor": inside_opensm}


def cpu_of(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def bring_up(bed: Testbed, tree: Tree, subnet: Subnet) -> BringUp:
    """One sweep with OpenSM's default settings and an empty cache, from its start to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        opensm = ["env", f"OSM_CACHE_DIR={folder}", f"OSM_TMP_DIR={folder}",
                  OPENSM, "--once", "--config", os.devnull, "--log_file", "stdout"]
        before = time.monotonic(), cpu_of_children(), cpu_of(subnet.pid)
        log = bed.run(*subnet.launcher, *opensm)
        after = time.monotonic(), cpu_of_children(), cpu_of(subnet.pid)
        lids = Path(folder, "guid2lid").read_text().split()[::3]
    if "SUBNET UP" not in log or "ERR " in log or len(lids) != tree.hosts + tree.switches:
        raise RunFailed(f"OpenSM gave LIDs to {len(lids)} nodes, and wrote:\n{log}")
    return BringUp(*(late - early for early, late in zip(before, after)))


def compare(bed: Testbed, tree: Tree, rounds: int) -> str:
    runs: dict[str, list[BringUp]] = {name: [] for name in CONTENDERS}
    order = list(CONTENDERS)
    for number in range(1, rounds + 1):
        for name in order:
            with CONTENDERS[name](bed, tree) as subnet:
                runs[name].append(bring_up(bed, tree, subnet))
            print(f"round {number}/{rounds}: {name}, {runs[name][-1].elapsed:.2f} s",
                  file=sys.stderr)
        order.reverse()

    def cells(own: list[BringUp]) -> list[str]:
        ratios = [theirs.elapsed / ours.elapsed for ours, theirs in zip(own, runs["ibsim"])]
        medians = [f"{statistics.median(column):.2f} s" for column in zip(*map(astuple, own))]
        return [*medians, f"{statistics.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"]

    heading = [str(tree), "Elapsed", "OpenSM's CPU", "The subnet's CPU", "Speed against ibsim"]
    return report.markdown([heading, *([name, *cells(own)] for name, own in runs.items())])


def load(bed: Testbed, tree: Tree) -> str:
    lines = [[str(tree), "Until a command has run", "The daemon's peak memory"]]
    for manager in ("none", "builtin"):
        began = time.monotonic()
        with on_uhca(bed, tree, manager) as subnet:
            seconds = time.monotonic() - began
            status = Path(f"/proc/{subnet.pid}/status").read_text()
        kibibytes = int(re.findall(r"^VmHWM:\s*(\d+)", status, re.MULTILINE)[0])
        lines.append([f"`--sm {manager}`", f"{seconds:.2f} s", f"{kibibytes / 1024:.0f} MiB"])
    return report.markdown(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bring-up.sh", description=__doc__)
    add = parser.add_argument
    add("-r", "--rounds", type=int, default=5, help="default: %(default)s")
    add("--hosts", type=int, default=2000, help="for OpenSM (default: %(default)s)")
    add("--load", type=int, default=10_000, metavar="HOSTS", help="to load (default: %(default)s)")
    add("--timeout", type=int, default=120, metavar="SECONDS", help="for each step (default: 120)")
    add("--build", type=Path, default=ROOT / "build", help=argparse.SUPPRESS)
    add("--check", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in ("rounds", "hosts", "load", "timeout"):
        if getattr(options, name) <= 0:
            parser.error(f"--{name} must be above 0")
    return options


def main() -> None:
    options = parse_options()
    if options.check:
        return
    cpus = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cpus)
    bed = Testbed(options.build.resolve(), (cpus[0], cpus[-1]), options.timeout, 1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # ibsim's library leaves files in the current one
        compared = compare(bed, make_tree(bed, options.hosts), options.rounds)
        loaded = load(bed, make_tree(bed, options.load))
    print(report.conditions(bed, options.rounds), compared, loaded, sep="\n\n")


if __name__ == "__main__":
    try:
        main()
    except RunFailed as failure:
        sys.exit(f"bring-up.sh: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
