"""Runs an aspect's checks of one operator on one device and dtype, under the one policy on refusals."""

import dataclasses
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch

from devtest.checker.call import Call
from devtest.checker.check import Check
from devtest.checker.results import Bug, CheckFailure, Finding
from devtest.checker.session import Found, Probe, Session
from devtest.operators import wrapping
from devtest.operators.confirmation import InvalidInput, run_confirmed, with_files
from devtest.operators.coverage import Coverage
from devtest.operators.declaration import Declaration
from devtest.operators.sizes.choices import Sizes
from devtest.operators.sizes.search import SizeSearch


@dataclass(frozen=True)
class Aspect:
    """One way in which operators go wrong. Each makes a test case for each device and dtype.

    Args:
        name: That of its cases. A part of a larger aspect starts with that aspect's name and an underscore.
        run: Makes its checks through the tester, and raises `CheckFailure` at a bug.
        why_not: Given the declaration, its typical call and a device type, says why it cannot apply. It runs no kernel.
        is_slow: Whether it runs only under `--test_slow`.
        may_break_device: Whether a failure leaves a GPU unusable, so that its cases there need their own process.
    """

    name: str
    run: Callable[["Tester"], None]
    why_not: Callable[[Declaration, Call, str], str | None] = lambda declaration, call, device: None
    is_slow: bool = False
    may_break_device: bool = False

    def is_among(self, names: Collection[str]) -> bool:
        return self.name in names or self.name.partition("_")[0] in names


class Tester:
    __test__ = False

    def __init__(self, declaration: Declaration, device: str | torch.device, dtype: torch.dtype, seed: int) -> None:
        self.declaration, self.dtype, self.seed = declaration, dtype, seed
        self.sizes = SizeSearch(declaration, device, dtype, seed)
        self.name, self.device = self.sizes.typical.name, self.sizes.typical.call.device
        self.coverage = Coverage()
        """That of the aspect that is running."""

    def run(self, aspect: Aspect, must_support: bool) -> Coverage:
        __tracebackhide__ = True
        self.coverage = Coverage()
        try:
            # Odd sizes and transforms make torch warn, which is no news and must not be raised as an error.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                aspect.run(self)
            if must_support and self.coverage.refusals:
                self._fail(Finding(Bug.EXCEPTION, f"supports= names this aspect, but the operator {self.coverage}"))
        except CheckFailure as failure:
            failure.args = (str(failure).replace("\n  call:", f"\n  aspect:  {aspect.name}\n  call:", 1),)
            raise
        return self.coverage

    def check_at(self, sizes: Sizes, *probes: Probe) -> Check:
        """One call on ordinary values, then these probes. Its functions take flat keywords, ready to be wrapped."""
        check = self.sizes.check_at(sizes)
        assert check is not None, "the sizes are some that the search has found"
        check = wrapping.flattened(check)
        return dataclasses.replace(check, probes=[*check.probes, *probes])

    def attempt(self, what: str, check: Check, any_error_refuses: bool = False, excused: Collection[Bug] = ()) -> bool:
        """Runs a check that the operator may refuse, and returns whether it passed.

        Args:
            what: Words for it, such as "w frozen".
            check: What to run.
            any_error_refuses: For a check in which torch raises on the operator's behalf, in any way that it likes.
            excused: The kinds of bug that this check cannot fairly tell.
        """
        __tracebackhide__ = True
        if words := what.removesuffix(check.facts.get("sizes", "")).removesuffix(" at "):
            check = dataclasses.replace(check, facts={**check.facts, "trying": words})
        try:
            run_confirmed(check)
        except CheckFailure as failure:
            if failure.is_refusal or (any_error_refuses and failure.kind is Bug.EXCEPTION):
                self.refuse(what, failure.__cause__)
                return False
            if failure.kind not in excused:
                raise with_files(check, failure) from failure.__cause__
        except (InvalidInput, torch.OutOfMemoryError) as error:
            self.leave_out(what, str(error) if isinstance(error, InvalidInput) else "there is too little free memory")
            return False
        self.coverage.passed += 1
        return True

    def refuse(self, what: str, error: BaseException | str | None) -> None:
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        self.coverage.refusals.setdefault(text.strip().splitlines()[0][:200], []).append(what)

    def leave_out(self, what: str, why: str) -> None:
        if (text := f"{what}, since {why}") not in self.coverage.left_out:
            self.coverage.left_out.append(text)

    def _fail(self, finding: Finding) -> None:
        __tracebackhide__ = True

        def find(session: Session) -> None:
            raise Found(finding)

        dataclasses.replace(self.check_at(self.sizes.small), probes=[Probe("supports", find)]).run()
