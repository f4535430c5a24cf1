"""One check from start to finish: the order of its probes, and what each outcome leads to."""

import dataclasses
from collections.abc import Mapping

from devtest.checker import devices, plan, traits
from devtest.checker.call import Call
from devtest.checker.case import Case, ReferenceFailed
from devtest.checker.check_result import CheckResult, Refusal
from devtest.checker.constraint import ConstraintFailed
from devtest.checker.data_patterns import LIMITS, NORMAL, PAST_A_MASK, TIES, ZEROS, Pattern
from devtest.checker.diagnosis import diagnose
from devtest.checker.distances import wide
from devtest.checker.failures import Bug, Finding, VacuousCheck
from devtest.checker.options import Options
from devtest.checker.poison import POISONS, Fill
from devtest.checker.prober import Probe, Prober
from devtest.checker.trial import Setup
from devtest.settings import unknown

_DETERMINISM_RERUNS = 4
_MOST_EXTRA_DRAWS, _MOST_CHEAP_DRAWS = 48, 256


class Found(Exception):
    """Ends a session."""

    def __init__(self, finding: Finding, probe: Probe | None = None) -> None:
        self.finding, self.probe = finding, probe


class Session:
    def __init__(self, call: Call, options: Options, seed: int) -> None:
        self._options, self._seed = options, seed
        self._prober = Prober(call, options, seed)
        self._passed: list[str] = []
        self._refusals: list[Refusal] = []
        self._skipped: list[str] = []
        self._unused_fills = list(POISONS)
        self.available: dict[str, list[str]] = {}
        """The algorithms on offer, for each argument that names one."""

    def run(self) -> CheckResult:
        """Raises `Found` at the first bug."""
        self._check_algorithms()
        first = self._first_run()
        if (call := self._prober.call).differentiated:
            if not first.outcome.differentiable:
                raise Found(Finding(Bug.WRONG_GRADIENT, "No output of the operator requires grad."), first)
            outputs = {name: first.outcome.outputs[name] for name in first.outcome.differentiable}
            self._prober = Prober(call.with_backward(outputs), self._options, self._seed)
            first = self._first_run()
        self._ensure_outputs_are_known(first)
        try:
            self._later_data()
        except Found as found:
            raise self._likelier(found) from None
        self._check_results_are_kept(first)
        # Before the layouts, whose extra copies would race with a launch on the wrong stream and take the blame.
        if devices.has_streams(self._prober.call.device):
            self._delayed_stream()
        self._settle_doubt()
        for layouts in plan.layout_groups(self._prober.call.specs):
            self._layouts(layouts)
        self._reruns()
        self._conclude(first)
        return CheckResult(self._seed, tuple(self._passed), tuple(self._refusals), tuple(self._skipped))

    def _require(self, case: Case, setup: Setup) -> Probe:
        return self._accept(self._prober.probe(case, setup))

    def _accept(self, probe: Probe) -> Probe:
        if probe.failed:
            raise Found(diagnose(self._prober, probe), probe)
        self._check_bias(probe, final=False)
        self._passed.append(str(probe))
        if probe.setup.fill in self._unused_fills:
            self._unused_fills.remove(probe.setup.fill)
        return probe

    def _check_bias(self, probe: Probe, final: bool) -> None:
        if mismatch := self._prober.judge.biased_output(final):
            raise Found(Finding(Bug.BIASED_ROUNDING, mismatch.text), dataclasses.replace(probe, mismatch=mismatch))

    def _check_algorithms(self) -> None:
        for name, spec in self._prober.call.algorithms.items():
            arguments = self._prober.bench.arguments(self._prober.first.inputs)
            self.available[name] = list(spec.available(arguments) if callable(spec.available) else spec.available)
            if spec.chosen and (chosen := spec.chosen(arguments)) != spec.name:
                raise Found(Finding(Bug.WRONG_ALGORITHM, f"The heuristic chose {chosen!r}, not {spec.name!r}."))
            if spec.name not in self.available[name]:
                raise Found(Finding(Bug.WRONG_ALGORITHM, f"{spec.name!r} is not available for these arguments."))

    def _first_run(self) -> Probe:
        for name in self._unjudgeable(self._prober.first):
            raise VacuousCheck(
                f"no element of {name} is both defined and a number in the reference's answer, so this check could "
                "not fail. Keep the inputs in the operator's domain with low=, high= or constraint=."
            )
        probe = self._require(self._prober.first, Setup())
        if not probe.outcome.outputs:
            raise VacuousCheck("the operator has no Output or InOut and returns nothing, so this check could not fail.")
        return probe

    def _unjudgeable(self, case: Case) -> list[str]:
        answers = {name: answer for name, answer in case.expected.items() if answer is not None and answer.numel()}
        values = {name: self._prober.defined(name, answer).view(-1) for name, answer in answers.items()}
        return [name for name, flat in values.items() if flat[:1].isnan().all() and flat.isnan().all()]

    def _ensure_outputs_are_known(self, first: Probe) -> None:
        if isinstance(self._options.tolerance, Mapping):
            for name in self._options.tolerance.keys() - first.outcome.outputs.keys():
                raise unknown("output in tolerance", str(name), first.outcome.outputs)
        self._prober.ensure_all_are_judged(first.outcome.outputs)

    def _later_data(self) -> None:
        for pattern, fill in plan.later_data(self._prober.call, self._options, self._prober.first):
            if reason := self._try_data(pattern, fill):
                self._skipped.append(f"{pattern.description}: {reason}")

    def _check_results_are_kept(self, first: Probe) -> None:
        if names := self._prober.bench.overwritten_results():
            text = (
                f"A later call overwrote what the first returned as {' and '.join(names)}.\n"
                "Look for a buffer that is kept between calls. If callers must copy it, return a clone."
            )
            raise Found(Finding(Bug.STALE_STATE, text), first)

    def _likelier(self, found: Found) -> Found:
        """With few outputs, lost precision may show on odd data first, and only by chance."""
        if found.finding.bug is Bug.VALUE_RANGE:
            try:
                self._settle_doubt()
            except Found as other:
                return other if other.finding.bug is Bug.LOST_PRECISION else found
        return found

    def _try_data(self, pattern: Pattern, fill: Fill) -> str | None:
        """Returns why it could not be judged, if so."""
        try:
            if pattern is TIES and not traits.takes_the_first(self._prober.draw(ZEROS)):
                return None
            case = self._prober.draw(pattern)
        except ReferenceFailed as failure:
            if pattern.special:
                raise
            return f"the reference raised {failure.__cause__!r}"
        except ConstraintFailed as failure:
            return f"the constraint raised {failure.__cause__!r}"
        if reason := self._outside_domain(case):
            return reason
        probe = self._prober.probe(case, Setup(fill))
        # Such as a matrix that is singular only once it is rounded.
        if probe.is_refused and case.may_leave_domain and self._prober.judge.is_beyond_working_precision(case):
            return "the reference too raises in the working precision"
        if probe.mismatch and pattern in LIMITS and not self._prober.judge.is_exact_in_working_precision(case):
            return "the reference too overflows in the working precision"
        if probe.mismatch and pattern is PAST_A_MASK:
            if self._prober.judge.overflows(case, probe.outcome.outputs):
                return "they overflow in the working precision"
            if not self._prober.judge.may_hold_a_mask():
                return "only an operator like softmax has to bear them"
        self._accept(probe)
        return None

    def _outside_domain(self, case: Case) -> str | None:
        if not case.may_leave_domain:
            return None
        if case.expected and len(self._unjudgeable(case)) == len(case.expected):
            return "the reference gives only NaN"
        if self._options.constraint:
            for name, values in case.inputs.items():
                if wide(self._prober.first.inputs[name]).isfinite().all() and not wide(values).isfinite().all():
                    return f"the constraint makes {name} overflow"
        return None

    def _settle_doubt(self) -> None:
        call = self._prober.call
        is_cheap = plan.is_small(call.specs)
        most = _MOST_CHEAP_DRAWS if is_cheap else _MOST_EXTRA_DRAWS
        for _ in range(most if any(spec.is_free for spec in call.inputs.values()) else 0):
            if not self._prober.judge.is_in_doubt(is_cheap):
                break
            self._require(self._prober.draw(NORMAL), Setup())

    def _layouts(self, layouts: Mapping[str, str]) -> None:
        refused = {(refusal.argument, refusal.layout) for refusal in self._refusals}
        if not (layouts := {name: layout for name, layout in layouts.items() if (name, layout) not in refused}):
            return
        probe = self._prober.probe(self._prober.first, Setup(layouts=layouts))
        error = probe.outcome.error
        if probe.failed and len(layouts) > 1 and not probe.outcome.is_fault:
            # Alone, each either shows whose bug it is, or cannot hide behind another's refusal.
            for name, layout in layouts.items():
                self._layouts({name: layout})
        if not probe.is_refused or all(self._prober.call.specs[name].layouts for name in layouts):
            self._accept(probe)
        elif len(layouts) == 1:
            ((name, layout),) = layouts.items()
            self._refusals.append(Refusal(name, layout, f"{type(error).__name__}: {error}".splitlines()[0]))

    def _reruns(self) -> None:
        """The first call again, with the poisons not yet used. One of them tells a NaN from an unwritten element."""
        first = self._prober.first
        for fill in [fill for fill in self._unused_fills if fill is not Fill.MODEST]:
            self._require(first, Setup(fill))
        self._require(first, Setup(Fill.MODEST, poison_allocations=True))
        for _ in range(_DETERMINISM_RERUNS * self._options.deterministic):
            probe = self._require(first, Setup())
            if names := self._prober.differing(probe.outcome.outputs):
                text = f"The bits of {' and '.join(names)} differ between two calls with the same arguments."
                raise Found(Finding(Bug.NONDETERMINISM, text), probe)

    def _delayed_stream(self) -> None:
        # The first call may have compiled the kernel, so another is timed.
        delay = 0.002 + 2 * self._require(self._prober.first, Setup()).outcome.seconds
        for _ in range(2):
            if self._require(self._prober.first, Setup(delay=delay)).outcome.outran_delay:
                return
            delay *= 8
        self._skipped.append("certainty about streams: the operator waits for the device before it returns")

    def _conclude(self, first: Probe) -> None:
        self._check_bias(first, final=True)
        for name, blind in self._prober.judge.blind.items():
            # An answer that is all zeros, or all rounding noise, is no fault of the tolerance.
            expected = self._prober.first.expected[name]
            if blind and expected is not None and (wide(expected).abs() > 1e-9).any():
                raise VacuousCheck(
                    f"the tolerance of {name} is so wide that zeros would pass for it, so this check could not fail. "
                    "Give a narrower one, or inputs on which the reference is stable."
                )
