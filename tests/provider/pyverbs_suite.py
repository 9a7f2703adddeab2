"""Runs rdma-core's own tests on the device, and accounts for each one that does not pass.

They come with Debian's python3-pyverbs, partly compressed, in its documentation folder.
"""

import gzip
import importlib
import os
import random
import re
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path("/usr/share/doc/rdma-core/tests")
OTHER_VENDORS = re.compile(r"test_(mlx5|efa|cuda)")

# How many Soft-RoCE passes.
TO_BEAT = 86

# Each of these tests but the one that is rejected moves ten messages of 1 KiB.
RDMA_CM = "test_rdmacm"
RDMA_CM_TESTS = 10
RDMA_CM_PAYLOAD = 10 * 1024

# Every skip must match one of these: the test's name, and the reason that it gives.
EXPECTED_SKIPS = [
    # Features that these cards lack, and that the device does not advertise.
    ("xrc", "XRCD is not supported"),
    ("_dm", "Device memory is not supported"),
    ("test_odp", "ODP is not supported"),
    ("mw_type2", "Create MW is not supported"),
    ("qp_ex_rc_(bind_mw|atomic_write)$", "Extended QP is not supported"),  # binds type 2
    ("test_tag_matching", "Extended CQ is not supported"),  # with tag matching's fields
    ("test_shared_pd", "Importing a device is not supported"),
    ("test_dmabuf", "dmabuf|DMABUF|DmaBuf|/dev/dri"),  # if the machine has no GPU, that comes first
    # The link layer.
    ("ah_roce", "Link layer of port=1 is InfiniBand"),
    ("raw_qp|test_flow|test_rss", "on Ethernet link layer"),
    # The machine.
    ("huge", "no huge pages"),
]


def unpack(folder: Path) -> list[str]:
    """Makes the package `tests` in the folder. Returns the names of the modules to run."""
    package = folder / "tests"
    package.mkdir()
    for source in SOURCE.glob("*.py*"):
        name = source.name.removesuffix(".gz")
        if not OTHER_VENDORS.match(name):
            content = source.read_bytes()
            if name != source.name:
                content = gzip.decompress(content)
            (package / name).write_bytes(content)
    sys.path[:0] = [str(folder), str(package)]
    return sorted(f"tests.{module.stem}" for module in package.glob("test_*.py"))


def bytes_received() -> int:
    ports = Path("/sys/class/infiniband/mthca0/ports")
    return sum(4 * int((port / "counters/port_rcv_data").read_text()) for port in ports.iterdir())


class Result(unittest.TextTestResult):
    """Also counts the rdma_cm tests that passed with their payload on the ports' counters."""

    received_before = 0
    rdma_cm_proven = 0

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        if RDMA_CM in test.id():
            self.received_before = bytes_received()

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        if RDMA_CM in test.id():
            payload = 1 if "reject" in test.id() else RDMA_CM_PAYLOAD
            self.rdma_cm_proven += bytes_received() - self.received_before >= payload


def is_expected(test: unittest.TestCase, reason: str) -> bool:
    return any(re.search(name, test.id()) and re.search(why, reason)
               for name, why in EXPECTED_SKIPS)


def main() -> int:
    if not (SOURCE / "run_tests.py").exists():
        sys.exit(f"{SOURCE} is missing; install python3-pyverbs with its documentation")
    with tempfile.TemporaryDirectory() as folder:
        modules = unpack(Path(folder))
        importlib.import_module("args_parser").parser.parse_args()
        random.seed(os.environ.get("UHCA_TEST_SEED", "1"))
        suite = unittest.defaultTestLoader.loadTestsFromNames(modules)
        result = unittest.TextTestRunner(verbosity=2, resultclass=Result).run(suite)
    assert isinstance(result, Result)

    surprises = [(test, reason) for test, reason in result.skipped if not is_expected(test, reason)]
    for test, reason in surprises:
        print(f"unexpected skip: {test.id()}: {reason}")
    passed = result.testsRun - len(result.skipped) - len(result.failures) - len(result.errors)
    print(f"{passed} of {result.testsRun} passed; more than {TO_BEAT} must")
    print(f"{result.rdma_cm_proven} of {RDMA_CM_TESTS} rdma_cm tests passed across the device")
    is_enough = passed > TO_BEAT and result.rdma_cm_proven == RDMA_CM_TESTS
    return 0 if result.wasSuccessful() and not surprises and is_enough else 1


if __name__ == "__main__":
    sys.exit(main())
