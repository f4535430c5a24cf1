"""`Operator`: one declaration, from which every aspect's checks are made."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from devtest import this_process
from devtest.cases.selection import device_names
from devtest.checker import Checker
from devtest.checker.execution.harness import Harness
from devtest.checker.results import CheckFailure
from devtest.checker.signature.binding import POSITIONAL
from devtest.checker.signature.names import name_of
from devtest.hardware.requirement import EVERY_DEVICE
from devtest.operators.aspects import ASPECTS, aspect_names
from devtest.operators.benchmark import rounds
from devtest.operators.benchmark.timing import Benchmark
from devtest.operators.coverage import Coverage, OperatorResult
from devtest.operators.declaration import Arguments, BadCall, Declaration, takes_dtype
from devtest.operators.sizes.choices import describe, parse_size
from devtest.operators.tester import Aspect, Tester
from devtest.settings import UsageError, unknown
from devtest.tensors.formats import dtype_name

Decorator = Callable[[Any], Any]
Dtypes = Iterable[torch.dtype] | torch.dtype


class Operator:
    """An operator, its reference and its arguments, from which devtest makes a test for each kind of kernel bug.

        rms_norm = Operator(
            my_ops.rms_norm,
            lambda x, w: x * x.square().mean(-1, keepdim=True).add(1e-6).rsqrt() * w,
            lambda m, n, dtype: dict(x=Input((m, n), dtype), w=Input((n,), dtype)),
            sizes=dict(m=64, n=4096),
            dtypes=[torch.float32, torch.bfloat16],
        )
        instantiate_operator_tests([rms_norm], globals())

    Args:
        op: The operator, as for `Checker`.
        reference: Its reference, as for `Checker`. It runs on the operator's device, unless `reference_device="cpu"`.
        arguments: Takes one value of each size, and `dtype` if it has that parameter. Returns the arguments of a
            check as a dict, or None for sizes that clash.
        sizes: For each, an int, which is its typical value: any other may be tried. Or a list or a range: only these
            are tried, and the first of a list is the typical one.
        dtypes: Those that the operator must handle; or a dict of them by device, such as "cpu" and "cuda".
        name: Names the test classes and the failures. By default that of `op`.
        supports: Aspects of which the operator may refuse nothing, such as ["graph", "compile"].
        errors: Calls that must raise. Each is `(arguments, exception type)`, with a regular expression for the message
            as an optional third. These arguments replace the typical ones, and are a dict or a function of the sizes.
        decorators: By aspect, a decorator or a list of them for its test cases: `{"huge": slowTest}`.
        options: Any of `Checker`, such as `constraint`, `compute_dtype` or `tolerance`.
    """

    def __init__(
        self,
        op: Callable[..., Any],
        reference: Callable[..., Any] | None,
        arguments: Arguments,
        *,
        sizes: Mapping[str, Any],
        dtypes: Dtypes | Mapping[str, Dtypes] = (torch.float32,),
        name: str | None = None,
        supports: Iterable[str] | str = (),
        errors: Iterable[Sequence[Any]] = (),
        decorators: Mapping[str, Decorator | Sequence[Decorator]] | None = None,
        **options: Any,
    ) -> None:
        known = [name for name in inspect.signature(Checker).parameters if name not in ("op", "reference", "device")]
        for option in options.keys() - set(known):
            raise unknown("option of Operator", option, [*known, "name", "supports", "errors", "decorators"])
        Checker(op, reference, **options)  # which rejects bad options now
        if not isinstance(sizes, Mapping):
            raise UsageError(f"sizes is a dict such as dict(m=64, n=4096), not {sizes!r}.")
        self.declaration = Declaration(
            name,
            op,
            reference,
            arguments,
            {size: parse_size(size, given) for size, given in sizes.items()},
            _dtypes_by_device(dtypes),
            [_parse_error(each) for each in errors],
            options,
        )
        _ensure_arguments_fit(self.declaration)
        self.supports = aspect_names(supports)
        self.decorators = {
            aspect_names([aspect])[0]: list(given) if isinstance(given, Sequence) else [given]
            for aspect, given in (decorators or {}).items()
        }

    def check(
        self,
        device: str | torch.device = "cpu",
        dtype: torch.dtype | None = None,
        seed: int | None = None,
        *,
        aspects: Iterable[str] | str | None = None,
    ) -> OperatorResult:
        """Runs every aspect but the slow ones, and raises a `CheckFailure` at the first bug.

        Args:
            device: Where the operator runs.
            dtype: By default each of the declared ones in turn.
            seed: By default the run's.
            aspects: Runs only these, slow or not. A name also stands for its parts that are not slow.

        Returns:
            What each aspect covered. With several dtypes, the names end in the dtype: "sizes, bfloat16".
        """
        __tracebackhide__ = True
        declaration, covered = self.declaration, {}
        chosen = None if aspects is None else aspect_names(aspects)
        dtypes = self._dtypes(device, dtype)
        for each in dtypes:
            tester = Tester(declaration, device, each, declaration.seed(seed))
            for aspect in (aspect for aspect in ASPECTS if chosen is None or aspect.is_among(chosen)):
                coverage = self.run(tester, aspect, run_slow=aspect.name in (chosen or ()))
                covered[aspect.name if len(dtypes) == 1 else f"{aspect.name}, {dtype_name(each)}"] = coverage
        return OperatorResult(f"{tester.name} on {device} in {', '.join(map(dtype_name, dtypes))}", covered)

    def run(self, tester: Tester, aspect: Aspect, run_slow: bool = True) -> Coverage:
        """Runs one aspect, and records how it went for the report.

        :meta private:
        """
        __tracebackhide__ = True
        record = functools.partial(this_process.record_property, f"aspect/{tester.name}/{aspect.name}")
        if why_not := aspect.why_not(tester.declaration, tester.sizes.typical.call, tester.device.type):
            coverage = Coverage(why_not=why_not)
        elif aspect.is_slow and not run_slow:
            coverage = Coverage(left_out=["all of it, since it is slow"])
        else:
            try:
                coverage = tester.run(aspect, must_support=aspect.is_among(self.supports))
            except CheckFailure:
                record("failed")
                raise
        record(str(coverage))
        return coverage

    def benchmark(
        self,
        device: str | torch.device = "cpu",
        dtype: torch.dtype | None = None,
        seed: int | None = None,
        *,
        baseline: Callable[..., Any] | None = None,
        sizes: Mapping[str, Any] | None = None,
        seconds: float = 1.0,
    ) -> Benchmark:
        """Checks the operator, then times it beside a baseline, forward and backward. The figures reach the report.

            rms_norm.benchmark("cuda", torch.bfloat16, sizes=dict(m=8192)).assert_at_least(2)

        Args:
            device: Where both run. A GPU is held alone meanwhile.
            dtype: By default the first of the declared ones.
            seed: By default the run's.
            baseline: What to beat: a function of the reference's arguments. By default the reference, in `dtype`.
            sizes: Replaces some of the typical sizes.
            seconds: About how long to measure. Longer narrows the ratio's range.
        """
        __tracebackhide__ = True
        declaration, dtype = self.declaration, self._dtypes(device, dtype)[0]
        for name in (sizes or {}).keys() - declaration.sizes.keys():
            raise unknown("size", name, declaration.sizes)
        if not callable(baseline or declaration.reference) or not seconds > 0:
            raise UsageError("a benchmark needs a function as baseline= or as the reference, and seconds above 0.")
        chosen = {name: parse_size(name, [value]) for name, value in {**declaration.typical, **(sizes or {})}.items()}
        ours = dataclasses.replace(declaration, sizes=chosen)
        theirs = dataclasses.replace(
            ours, reference=baseline or ours.reference, options={**ours.options, "reference_device": device}
        )
        check, to_beat = (each.typical_check(device, dtype, declaration.seed(seed)) for each in (ours, theirs))
        title = ", ".join(filter(None, [check.name, describe(ours.typical), dtype_name(dtype)]))
        name = "the reference" if baseline is None else name_of(baseline)
        return rounds.benchmark(check, to_beat.call, "the baseline" if name == "op" else name, title, seconds)

    def samples(
        self, device: str | torch.device = "cpu", dtype: torch.dtype | None = None, seed: int | None = None
    ) -> Iterator[Any]:
        """Yields real arguments, for tests of your own: at the typical sizes, then at small and ragged ones.

        Each has the form that the function of the arguments gives: a dict of keywords, or a tuple.

        Args:
            device: Where the tensors lie.
            dtype: By default the first of the declared ones.
            seed: By default the run's.
        """
        declaration = self.declaration
        tester = Tester(declaration, device, self._dtypes(device, dtype)[0], declaration.seed(seed))
        yield _sample(tester, declaration.typical)
        others = [tester.sizes.small, *(each.sizes for each in tester.sizes.around(33))]
        for sizes in {describe(each): each for each in others if each != declaration.typical}.values():
            yield _sample(tester, sizes)

    def _dtypes(self, device: str | torch.device, given: torch.dtype | None) -> Sequence[torch.dtype]:
        if not (dtypes := self.declaration.dtypes_on(device) if given is None else _parse_dtypes(given)):
            raise UsageError(f"dtypes= names none for {device}. Add that device, or pass a dtype.")
        return dtypes


def _sample(tester: Tester, sizes: Mapping[str, Any]) -> Any:
    check = tester.check_at(sizes)
    call, harness = check.call, Harness(dataclasses.replace(check.call, reference=None), check.options, check.seed)
    # The copies lie in ordinary memory, which a test may save or resize.
    tensors = {name: tensor.detach().clone() for name, tensor in harness.executor.tensors(harness.first.inputs).items()}
    for name in call.differentiated:
        tensors[name].requires_grad_()
    keywords = call.signature.nested(call.values(tensors))
    by_position = tuple(keywords.pop(name) for name in list(keywords)[: call.signature.positional])
    if by_position and keywords:
        return {POSITIONAL: by_position, **keywords}
    return by_position or keywords


def _dtypes_by_device(given: Any) -> dict[str, list[torch.dtype]]:
    if not isinstance(given, Mapping) or not given:
        return {EVERY_DEVICE: _parse_dtypes(given)}
    return {name: _parse_dtypes(dtypes) for device, dtypes in given.items() for name in device_names(device)}


def _parse_dtypes(given: Any) -> list[torch.dtype]:
    dtypes = sorted(given, key=str) if isinstance(given, set | frozenset) else given
    dtypes = list(dict.fromkeys(dtypes)) if isinstance(dtypes, Iterable) else [dtypes]
    if not dtypes or not all(isinstance(dtype, torch.dtype) for dtype in dtypes):
        raise UsageError(f"dtypes is a list such as [torch.float32, torch.bfloat16], not {given!r}.")
    return dtypes


def _parse_error(given: Any) -> BadCall:
    if isinstance(given, tuple | list) and len(given) in (2, 3):
        call = BadCall(*given)
        kinds = call.error if isinstance(call.error, tuple) else (call.error,)
        if isinstance(call.pattern, str) and all(isinstance(k, type) and issubclass(k, Exception) for k in kinds):
            return call
    raise UsageError(
        f"each of errors is (arguments, exception type), or those and a pattern for the message; not {given!r}. "
        'For example: errors=[(dict(w=Input((3,))), ValueError, "shape")].'
    )


def _ensure_arguments_fit(declaration: Declaration) -> None:
    function, names = declaration.arguments, list(declaration.sizes)
    if not callable(function):
        raise UsageError(
            "an Operator's third argument is a function of the sizes, such as "
            "lambda m, n, dtype: dict(x=Input((m, n), dtype))."
        )
    if "dtype" in names:
        raise UsageError("dtype is no size. List the dtypes in dtypes=.")
    try:
        inspect.signature(function).bind(**dict.fromkeys([*names, "dtype"] if takes_dtype(function) else names))
    except TypeError as error:
        raise UsageError(f"the function of the arguments does not fit the sizes {names}: {error}.") from None
    if max(map(len, declaration.dtypes.values())) > 1 and not takes_dtype(function):
        raise UsageError(
            "this Operator has several dtypes, which would all test the same call. "
            "Give the function of its arguments a parameter named dtype."
        )
