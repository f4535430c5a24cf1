"""The public face of the checker."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from devtest import settings
from devtest.checker.call import Call
from devtest.checker.check import Check, describe
from devtest.checker.execution import devices
from devtest.checker.execution.harness import Harness
from devtest.checker.options import Options
from devtest.checker.probes import DEFAULT_PROBES, empty, with_required
from devtest.checker.results import CheckResult
from devtest.checker.session import Probe
from devtest.checker.signature import names
from devtest.checker.signature.binding import POSITIONAL, flatten
from devtest.settings import UsageError

if TYPE_CHECKING:
    from torch.utils.benchmark import Measurement

Arguments = Mapping[str, Any] | Sequence[Any]
"""Those of one check: a dict of keywords, or a tuple of positional ones."""

_OPTIONS = [field.name for field in dataclasses.fields(Options)]


class Checker:
    """Runs an operator on guarded memory, with varied data and layouts, and holds it to a reference.

        checker = Checker(row_sum, lambda x: x.sum(1), device="cuda")
        checker.check(x=Input((33, 25), torch.half), out=Output((33,), torch.half))

    Args:
        op: Any callable, or an `nn.Module`. It gets the arguments of `check`, with a tensor for each spec.
        reference: Gets the same arguments but for outputs, workspaces and algorithms, with tensors in float64 or
            int64. It may be called again in the working precision. It returns what the `Output` and `InOut` arguments
            must hold, in order, then what `op` must return; None leaves an output to `verify`. A module gets the
            parameters of `op`.
        device: Where `op` gets its tensors.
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
        returns: The dtype of what `op` returns, or a tuple or dict of them by result. By default it is what the
            reference gives in the working precision.
        overwrites_upstream: Lets the backward pass use the gradients that it is given as scratch memory.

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
        returns: Any = None,
        overwrites_upstream: bool = False,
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
            returns=returns,
            overwrites_upstream=overwrites_upstream,
        )

    def check(self, /, *args: Any, **kwargs: Any) -> CheckResult:
        """Raises a `CheckFailure`, which is an `AssertionError`, at the first bug that it finds.

        Args:
            args: The operator's positional arguments: specs, tensors and other values, also in lists, tuples and dicts.
            kwargs: Its keyword arguments, and any options for this check.
        """
        __tracebackhide__ = True
        return self.prepare({POSITIONAL: args} | kwargs).run()

    def sweep(self, arguments: Callable[..., Arguments | None], /, *, examples: int = 30, **sizes: Any) -> int:
        """Checks many shapes, with tile edges favoured, and fails with the smallest that shows the bug.

            checker.sweep(lambda m, n: dict(x=Input((m, n)), out=Output((m,))), m=range(1, 70), n=range(1, 3000))

        Args:
            arguments: Takes one value of each of `sizes`. It returns the arguments of one check, as a dict of
                keywords or a tuple, or None if the sizes clash.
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
            if made is None:
                return False
            # The other sizes judge the values, and a failure must show at its true size.
            probes = [probe for probe in self._probes if probe is not empty.PROBE]
            return bool(dataclasses.replace(self.prepare(made), probes=probes).run(save))

        return sweep(check, sizes, examples, self._current_seed())

    def benchmark(self, /, *args: Any, min_run_time: float = 0.5, **kwargs: Any) -> "Measurement":
        """Checks the operator, then times its forward pass. `torch.utils.benchmark.Compare` takes the result.

        Args:
            args: As for `check`.
            min_run_time: The least number of seconds to spend on timing.
            kwargs: As for `check`.
        """
        __tracebackhide__ = True
        from torch.utils.benchmark import Timer

        check = self.prepare({POSITIONAL: args} | kwargs)
        check.run()
        harness = Harness(check.call, check.options, check.seed)

        def timer() -> float:
            devices.synchronize(check.call.device)
            return time.perf_counter()

        with harness.call.bound(harness.executor.tensors(harness.first.inputs)) as (by_position, keywords):
            return Timer(
                "op(*args, **kwargs)",
                globals={"op": self._op, "args": by_position, "kwargs": keywords},
                timer=timer,
                label=check.name,
                sub_label=describe(check.call),
                description=str(check.call.device),
                num_threads=torch.get_num_threads(),
            ).blocked_autorange(min_run_time=min_run_time)

    def _current_seed(self) -> int:
        return settings.current().seed if self._seed is None else self._seed

    def prepare(self, arguments: Arguments) -> Check:
        """The check of these arguments, for callers that change it before they run it, as `Operator` does.

        Args:
            arguments: A tuple of positional ones, or a dict of keywords, whose key "*" may hold positional ones.
        """
        if isinstance(arguments, tuple | list):
            arguments = {POSITIONAL: arguments}
        if not isinstance(arguments, Mapping):
            raise UsageError(
                f"a function of the sizes returns the arguments of a check as a dict or a tuple, not {arguments!r}."
            )
        chosen = [name for name in _OPTIONS if name in arguments and name not in names.keywords_of(self._op)]
        options = dataclasses.replace(self._options, **{name: arguments[name] for name in chosen})
        if self._reference is None and options.verify is None:
            raise UsageError("with no reference and no verify=, this check could not fail.")
        passed = {name: value for name, value in arguments.items() if name not in chosen}
        device, reference_device = devices.usable(self._device), devices.usable(self._reference_device)
        signature, flat = flatten(self._op, self._reference, passed)
        call = Call(self._op, self._reference, device, flat, reference_device, structure=signature)
        output_dir = self._output_dir or settings.current().output_dir
        return Check(names.name_of(self._op), call, options, self._probes, self._current_seed(), output_dir)
