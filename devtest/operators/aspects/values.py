"""The Checker's whole check, at the typical sizes."""

from devtest.operators.tester import Aspect, Tester


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    result = tester.sizes.typical.run()
    tester.coverage.passed += 1
    if result.refusals:
        layouts = ", ".join(f"{refusal.argument} {refusal.layout}" for refusal in result.refusals)
        tester.leave_out(layouts, "the operator refuses such layouts")


ASPECT = Aspect("values", _run)
