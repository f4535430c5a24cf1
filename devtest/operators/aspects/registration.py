"""What a `torch.library` operator tells torch about itself must be true: its schema, its fake and its autograd."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch._subclasses.fake_tensor import DynamicOutputShapeException, FakeTensorMode, UnsupportedOperatorException
from torch.utils import _pytree as pytree

from devtest.checker.call import Call
from devtest.checker.execution.executor import Setup
from devtest.checker.memory.layouts import UNUSUAL
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Found, Probe, Session
from devtest.checker.signature.trees import leaves
from devtest.operators import reachable
from devtest.operators.declaration import Declaration
from devtest.operators.sizes.choices import describe
from devtest.operators.tester import Aspect, Tester

_KINDS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket, CustomOpDef)


class _Calls(torch.overrides.TorchFunctionMode):
    """Keeps a copy of each call of a registered operator, as it was before the call."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[Any, ...]] = []

    def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, _KINDS):
            self.found.append((func, *pytree.tree_map_only(torch.Tensor, _copy, (args, kwargs or {}))))
        return func(*args, **(kwargs or {}))


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        return tensor
    copy = tensor.new_empty_strided(tensor.shape, tensor.stride())
    distinct = tuple(slice(None) if step else slice(1) for step in tensor.stride())
    copy[distinct] = tensor.detach()[distinct]
    return copy.requires_grad_(tensor.requires_grad)


class _NoFake(Exception):
    pass


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    search = tester.sizes
    edges = (search.near(search.small, name, length) for name in tester.declaration.lengths for length in (1, 0))
    chosen = [*search.right_around(33), search.small, *(each.sizes for each in edges if each.passed)]
    try:
        for place, sizes in enumerate(chosen):
            probe = Probe("registration", functools.partial(_probe, place == 0))
            tester.attempt(f"opcheck at {describe(sizes)}", tester.check_at(sizes, probe))
    except _NoFake as error:
        tester.refuse("fake tensors", str(error))


def _probe(is_thorough: bool, session: Session) -> None:
    setups = [Setup()]
    for name, spec in session.call.specs.items() if is_thorough else ():
        layouts = [layout for layout in spec.layouts or UNUSUAL if name not in session.call.upstream]
        setups += [Setup(layouts={name: layout}) for layout in layouts]
    for setup in setups:
        calls = _Calls()

        def recorded(invoke: Any, _: Any, calls: _Calls = calls) -> Any:
            with calls:
                return invoke()

        trial = session.harness.trial(session.first, Setup(layouts=setup.layouts, wrapper=recorded))
        for op, args, kwargs in [] if trial.failed else calls.found:
            for text in _objections(op, args, kwargs, with_opcheck=is_thorough and not setup.layouts):
                raise Found(Finding(Bug.WRONG_REGISTRATION, text), trial)


def _objections(op: Any, args: Any, kwargs: Any, with_opcheck: bool) -> Iterator[str]:
    for test in ("test_schema", "test_autograd_registration") if with_opcheck else ():
        outcome = torch.library.opcheck(op, args, kwargs, test_utils=test, raise_exception=False)[test]
        # opcheck itself cannot run on every device and dtype.
        if isinstance(outcome, Exception) and not isinstance(outcome, NotImplementedError):
            yield f"opcheck's {test} fails for {op}: {outcome}"
    yield from _wrong_fakes(op, args, kwargs)


def _wrong_fakes(op: Any, args: Any, kwargs: Any) -> Iterator[str]:
    """opcheck has such a test too, but it compares no strides on the CPU."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_fallback_kernels=False)
    fake_args, fake_kwargs = pytree.tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
    try:
        with mode:
            fakes = list(leaves(op(*fake_args, **fake_kwargs)))
    except Exception as error:
        if isinstance(error, UnsupportedOperatorException | DynamicOutputShapeException) or "no fake impl" in str(
            error
        ):
            raise _NoFake(f"{op} has no fake kernel") from None
        yield f"The fake kernel of {op} raises {type(error).__name__}, where the real one does not: {error}"
        return
    reals = list(leaves(op(*args, **kwargs)))
    if len(reals) != len(fakes):
        yield f"{op} returns {len(reals)} value(s), and its fake kernel {len(fakes)}."
    for place, (real, fake) in enumerate(zip(reals, fakes, strict=False)):
        if torch.is_tensor(real) and (difference := _difference(real, fake)):
            what, ours, theirs = difference
            yield f"Result {place} of {op} has {what} {ours}, but its fake kernel says {theirs}."


def _difference(real: torch.Tensor, fake: Any) -> tuple[str, object, object] | None:
    def differs(one: int, other: object) -> bool:
        """A length that depends on the data is a symbol in the fake."""
        return isinstance(other, int) and one != other

    if not torch.is_tensor(fake):
        return "the type", "Tensor", type(fake).__name__
    if real.ndim != fake.ndim or any(map(differs, real.shape, fake.shape)):
        return "the shape", tuple(real.shape), tuple(fake.shape)
    if (real.dtype, real.device.type) != (fake.dtype, fake.device.type):
        return "the dtype and device", f"{real.dtype} on {real.device}", f"{fake.dtype} on {fake.device}"
    if real.layout == torch.strided and real.numel():
        axes = zip(real.shape, real.stride(), fake.stride(), strict=True)
        if any(length > 1 and differs(one, other) for length, one, other in axes):
            return "the strides", real.stride(), fake.stride()
    return None


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    is_registered = reachable.reaches(declaration.op, (*_KINDS, torch._ops._OpNamespace, type(torch.ops)))
    return None if is_registered else "it calls no torch.library operator"


ASPECT = Aspect("registration", _run, _why_not)
