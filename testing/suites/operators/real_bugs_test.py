"""A short declaration with default options finds each rebuilt bug, and passes its fixed twin."""

import torch

from devtest import (
    CheckFailure,
    TestCase,
    instantiate_device_type_tests,
    isolated,
    parametrize,
    run_tests,
    skipCPUIf,
    skipCUDAMemoryLeakCheckIf,
    slowTest,
    subtest,
)
from testing.suites.operators.real_bugs import REAL_BUGS
from testing.suites.operators.real_bugs.registry import CRASH


def decorators(bug):
    yield skipCPUIf(bug.needs_gpu, "only a GPU shows it")
    if torch.version.cuda:
        yield isolated  # a bug may break the GPU
    if bug.held_back:
        yield slowTest


NAMED = {name: bug for name, bug in REAL_BUGS.items() if bug.found_by not in (None, CRASH)}
FOUND = [subtest(name, name, [*decorators(bug)]) for name, bug in NAMED.items()]


@skipCPUIf(torch.cuda.is_available(), "Triton cannot both compile and interpret in one process")
@skipCUDAMemoryLeakCheckIf(True)
class TestRealBugs(TestCase):
    @parametrize("name", FOUND)
    def test_is_found(self, device, name):
        bug = REAL_BUGS[name]
        with self.assertRaisesRegex(CheckFailure, rf"aspect: +{bug.found_by}\n"):
            bug.declare(False).check(device, aspects=bug.found_by)

    @slowTest
    @parametrize("name", REAL_BUGS, name_fn=str)
    def test_fixed_twin_passes(self, device, name):
        self.assertEqual(REAL_BUGS[name].declare(True).check(device)["values"].status, "passed")


instantiate_device_type_tests(TestRealBugs, globals(), only_for=["cpu", "cuda"])

if __name__ == "__main__":
    run_tests()
