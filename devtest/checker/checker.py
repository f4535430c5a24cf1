"""The public face of the checker."""

import contextlib
import dataclasses
import functools
import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from devtest import replay, settings
from devtest.checker import artifacts
from devtest.checker.call import Call
from devtest.checker.execution import devices
from devtest.checker.execution.harness import Harness
from devtest.checker.memory.recycling import recycling
from devtest.checker.options import Options
from devtest.checker.probes import DEFAULT_PROBES, with_required
from devtest.checker.results import CheckFailure, CheckResult
from devtest.checker.session import Found, Probe, Session
from devtest.checker.specs import Algorithm, TensorSpec
from devtest.settings import UsageError

if TYPE_CHECKING:
    from torch.utils.benchmark import Measurement

_OPTIONS = [field.name for field in dataclasses.fields(Options)]


class Checker:
    """Runs an operator on guarded memory, with varied data and layouts, and holds it to a reference.

        checker = Checker(row_sum, lambda x: x.sum(1), device="cuda")
        checker.check(x=Input((33, 25), torch.half), out=Output((33,), torch.half))

    Args:
        op: Gets every argument by keyword. A spec becomes a tensor on the device; anything else passes as it is.
        reference: Gets the `Input` and `InOut` tensors in float64 or int64, and the plain values. It may be
            called again in the working precision. It returns what the `Output` and `InOut` arguments must hold, in
            order, then what `op` must return; None leaves an output to `verify`.
        reference_device: Where `reference`, `constraint` and `verify` get their tensors. The CPU suits any function,
            and the operator's device is far faster on large inputs.
        seed: By default the run's.
        output_dir: Where a failure saves its inputs and picture. By default the run's folder, if it has one.
        probes: Runs only these after the first call, each a name such as "layouts" or a `Probe`.
        constraint: Gets a dict of the drawn inputs and plain values, and makes the inputs valid: in place, or by
            returning a dict of new ones.
        compute_dtype: The precision in which the kernel rounds inside: a dtype, or "tf32".
        tolerance: Replaces the derived one: a number, a `Tolerance`, or a dict of those by output.
        verify: Gets dicts of the inputs and outputs, widened, and raises or returns False if the outputs are wrong.
        special_values: Tries NaN, inf and denormals too.
        deterministic: Requires reruns to give the same bits.

    The options from `constraint` on may also be given to one call, unless `op` has a parameter of that name.
    """

    def __init__(
        self,
        op: Callable[..., Any],
        reference: Callable[..., Any] | None = None,
        device: str | torch.device = "cpu",
        *,
        reference_device: str | torch.device = "cpu",
        seed: int | None = None,
        output_dir: str | os.PathLike[str] | None = None,
        probes: Iterable[str | Probe] = DEFAULT_PROBES,
        constraint: Callable[[dict[str, Any]], Any] | None = None,
        compute_dtype: torch.dtype | str | None = None,
        tolerance: Any = None,
        verify: Callable[[dict[str, Any], dict[str, torch.Tensor]], Any] | None = None,
        special_values: bool = False,
        deterministic: bool = False,
    ) -> None:
        if not callable(op) or not (reference is None or callable(reference)):
            raise UsageError(
                f"Checker takes two functions, the operator and its reference; not {op!r} and {reference!r}."
            )
        self._op, self._reference, self._seed, self._output_dir = op, reference, seed, output_dir
        self._probes = with_required([probes] if isinstance(probes, str | Probe) else probes)
        # These are looked up at each check, which a test that is skipped never reaches.
        self._device, self._reference_device = device, reference_device
        self._options = Options(
            constraint=constraint,
            compute_dtype=compute_dtype,
            tolerance=tolerance,
            verify=verify,
            special_values=special_values,
            deterministic=deterministic,
        )

    def check(self, /, **arguments: Any) -> CheckResult:
        """Raises a `CheckFailure`, which is an `AssertionError`, at the first bug that it finds."""
        __tracebackhide__ = True
        return self._check(arguments, save=True)

    def sweep(self, arguments: Callable[..., Mapping[str, Any] | None], /, *, examples: int = 30, **sizes: Any) -> int:
        """Checks many shapes, with tile edges favoured, and fails with the smallest that shows the bug.

            checker.sweep(lambda m, n: dict(x=Input((m, n)), out=Output((m,))), m=range(1, 70), n=range(1, 3000))

        Args:
            arguments: Makes the arguments of one check from one value of each of `sizes`, or None if they clash.
            examples: How many shapes to draw at random, beside six fixed ones at the ends and the greatest tile.
            sizes: For each, a `range`, a list of values with the simplest first, or a Hypothesis strategy.

        Returns:
            How many different checks passed.
        """
        __tracebackhide__ = True
        from devtest.checker.sweep import sweep

        def check(values: Mapping[str, Any], save: bool) -> bool:
            __tracebackhide__ = True
            made = arguments(**values)
            return made is not None and bool(self._check(made, save))

        return sweep(check, sizes, examples, self._current_seed())

    def benchmark(self, /, *, min_run_time: float = 0.5, **arguments: Any) -> "Measurement":
        """Checks the operator, then times its forward pass. `torch.utils.benchmark.Compare` takes the result."""
        __tracebackhide__ = True
        from torch.utils.benchmark import Timer

        self.check(**arguments)
        call, options = self._call(arguments)
        harness = Harness(call, options, self._current_seed())
        return Timer(
            "op(**arguments)",
            globals={"op": self._op, "arguments": harness.executor.arguments(harness.first.inputs)},
            label=self._name,
            sub_label=_describe(call.arguments),
            description=str(call.device),
            num_threads=torch.get_num_threads(),
        ).blocked_autorange(min_run_time=min_run_time)

    def _current_seed(self) -> int:
        return settings.current().seed if self._seed is None else self._seed

    @functools.cached_property
    def _name(self) -> str:
        op = self._op.func if isinstance(self._op, functools.partial) else self._op
        return str(getattr(op, "__name__", type(op).__name__)).replace("<lambda>", "op")

    @functools.cached_property
    def _op_parameters(self) -> set[str]:
        with contextlib.suppress(TypeError, ValueError):  # torch's built-in functions have no signature
            return set(inspect.signature(self._op).parameters)
        return set()

    def _call(self, arguments: Mapping[str, Any]) -> tuple[Call, Options]:
        if not isinstance(arguments, Mapping):
            raise UsageError(f"a sweep's function returns the arguments of a check as a dict, not {arguments!r}.")
        names = [name for name in _OPTIONS if name in arguments and name not in self._op_parameters]
        options = dataclasses.replace(self._options, **{name: arguments[name] for name in names})
        if self._reference is None and options.verify is None:
            raise UsageError("with no reference and no verify=, this check could not fail.")
        passed = {name: value for name, value in arguments.items() if name not in names}
        return Call(
            self._op, self._reference, devices.usable(self._device), passed, devices.usable(self._reference_device)
        ), options

    def _check(self, arguments: Mapping[str, Any], save: bool) -> CheckResult:
        __tracebackhide__ = True
        call, options = self._call(arguments)
        try:
            with recycling():
                session = Session(call, options, self._current_seed())
                return session.run(self._probes)
        except Found as found:
            failure = self._failure(call, found, session.facts, save)
            cause = found.trial.outcome.error if found.trial else None
        # The session's frames hold device memory, which a kept exception would keep too.
        del session
        raise failure from cause

    def _failure(self, call: Call, found: Found, extra: Mapping[str, str], save: bool) -> CheckFailure:
        seed, title = self._current_seed(), f"{self._name}({_describe(call.arguments)})"
        facts = {"call": f"{title} on {call.device}"}
        if found.trial:
            facts["probe"] = str(found.trial)
        facts |= {**extra, "seed": str(seed), "replay": replay.command()}

        def message() -> str:
            lines = (f"  {label + ':':<8} {text}" for label, text in facts.items())
            return "\n".join([found.finding.bug.value, found.finding.text, *lines])

        folder, root = None, self._output_dir or settings.current().output_dir
        device_failed = bool(found.trial and found.trial.outcome.is_fault)
        if (save or device_failed) and root and found.trial:
            folder, facts["saved"] = artifacts.save(
                Path(root).expanduser(), self._name, message(), call, found.trial, seed
            )
        return CheckFailure(message(), found.finding.bug, folder, device_failed)


def _describe(arguments: Mapping[str, Any]) -> str:
    def one(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return f"<tensor of shape {tuple(value.shape)}>"
        return repr(value) if isinstance(value, TensorSpec | Algorithm) else reprlib.repr(value)

    return ", ".join(f"{name}={one(value)}" for name, value in arguments.items())
