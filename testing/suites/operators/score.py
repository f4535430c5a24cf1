"""Prints how many of the rebuilt bugs each kind of test finds: python -m testing.suites.operators.score [NAME...]"""

import multiprocessing
import sys
import time
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import torch

from devtest import CheckFailure
from devtest.checker.signature.trees import leaves
from testing.suites.operators.real_bugs import REAL_BUGS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def usual_test(operator):
    """Normal values at the typical sizes, through the operator and its reference, with gradients."""
    ours, theirs = (next(operator.samples(DEVICE)) for _ in range(2))
    for arguments in (ours, theirs):
        for name, value in arguments.items():
            if torch.is_tensor(value):
                arguments[name] = value.detach().clone().nan_to_num().requires_grad_(value.requires_grad)
    sides = []
    for function, arguments in ((operator.declaration.op, ours), (operator.declaration.reference, theirs)):
        results = list(leaves(function(**arguments)))
        torch.manual_seed(0)
        if roots := [each for each in results if each.requires_grad]:
            torch.autograd.backward(roots, [torch.randn_like(each) for each in roots])
        sides.append([results, [value.grad for value in arguments.values() if torch.is_tensor(value)]])
    torch.testing.assert_close(*sides, rtol=1e-2, atol=1e-2, check_dtype=False)


TESTS = {
    "usual test": usual_test,
    "Checker": lambda operator: operator.check(DEVICE, aspects="values"),
    "Operator": lambda operator: operator.check(DEVICE),
}
COLUMNS = {**{title: (title, False) for title in TESTS}, "false alarms": ("Operator", True)}


def finding(name, test, fixed):
    """What failed, if anything, and the processor's seconds."""
    start, found = time.process_time(), "-"
    try:
        TESTS[test](REAL_BUGS[name].declare(fixed))
    except CheckFailure as failure:
        found = str(failure).partition("aspect:")[2].split()[0]
    except AssertionError:
        found = "found"
    return found, time.process_time() - start


def in_new_process(*arguments):
    """A bug may break the process, or the device."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo"])
    with ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(finding, *arguments).result()
        except BrokenProcessPool:
            return "crash", 0


def main(names):
    print(f"{'':42}", *(f"{title:25}" for title in COLUMNS))
    rows = {}
    for name in names:
        rows[name] = [in_new_process(name, *column) for column in COLUMNS.values()]
        notes = [f"{rows[name][-1][1]:.1f} s", *(["needs a GPU"] if REAL_BUGS[name].needs_gpu else [])]
        print(f"{name:42}", *(f"{found:25}" for found, _ in rows[name]), *notes, flush=True)
    counts = (sum(row[place][0] != "-" for row in rows.values()) for place in range(len(COLUMNS)))
    print(f"Of {len(names)}:", ", ".join(f"{title} {count}" for title, count in zip(COLUMNS, counts, strict=True)))


if __name__ == "__main__":
    main(sys.argv[1:] or list(REAL_BUGS))
