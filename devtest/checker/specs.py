"""What a user says about each argument of the operator."""

import functools
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import torch

from devtest.checker.memory.layouts import AS_GIVEN, CONTIGUOUS, Placement, parse_layouts, place
from devtest.settings import UsageError, unknown
from devtest.tensors import is_integral, make_tensor
from devtest.tensors.formats import FLOAT_FORMATS, dtype_name

FORWARD, BACKWARD = "forward", "backward"

Distribution = str | complex | torch.distributions.Distribution | Callable[[tuple[int, ...]], Any]


def _size(value: Any, what: str) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < 0:
        raise UsageError(f"{what} is made of integers that are 0 or more, but holds {value!r}.")
    return operator.index(value)


def _mask(given: Any, shape: tuple[int, ...]) -> torch.Tensor:
    mask = torch.as_tensor(given, device="cpu")
    try:
        expanded = mask.expand(shape)
    except RuntimeError:
        raise UsageError(f"defined has shape {tuple(mask.shape)}, which does not broadcast to {shape}.") from None
    if mask.dtype != torch.bool:
        raise UsageError(f"defined is a bool mask, but has dtype {mask.dtype}.")
    return expanded


def _is_known(dtype: Any) -> bool:
    return isinstance(dtype, torch.dtype) and (is_integral(dtype) or dtype in FLOAT_FORMATS)


def can_be_guarded(value: Any) -> bool:
    """Whether it is an ordinary dense tensor."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and not (value.is_nested or value.is_meta) and _is_known(value.dtype)


def _copy_with_strides(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    values = tensor.detach().resolve_conj().resolve_neg()
    extent = Placement(tuple(values.shape), values.stride()).extent
    return values.as_strided((extent,), (1,)).to(device, copy=True).as_strided(values.shape, values.stride())


@dataclass(frozen=True, eq=False, repr=False)
class TensorSpec:
    shape: Sequence[int]
    dtype: torch.dtype = torch.float32
    _: KW_ONLY
    layouts: Sequence[str] | None = None
    """The layouts to try, which must all work. By default all are tried, and the operator may refuse by raising."""
    defined: torch.Tensor | None = None

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if isinstance(self.shape, torch.Tensor):
            raise UsageError(f"{kind} takes a shape. To bring your own data, use Input.of(tensor) or InOut.of(tensor).")
        sizes = self.shape if isinstance(self.shape, Iterable) else [self.shape]
        object.__setattr__(self, "shape", tuple(_size(size, "a shape") for size in sizes))
        if not _is_known(self.dtype):
            raise UsageError(
                f"{kind} takes a shape such as (2, 3), then a dtype such as torch.half; not {self.dtype!r}."
            )
        if self.layouts is not None:
            object.__setattr__(self, "layouts", parse_layouts(self.layouts))
            if AS_GIVEN in self.layouts and getattr(self, "data", None) is None:
                raise UsageError(f"the layout {AS_GIVEN!r} is for Input.of and InOut.of.")
        if self.defined is not None:
            object.__setattr__(self, "defined", _mask(self.defined, tuple(self.shape)))

    @property
    def plain_layout(self) -> str:
        """The layout of every run that is not about layouts.

        :meta private:
        """
        return self.layouts[0] if self.layouts and CONTIGUOUS not in self.layouts else CONTIGUOUS

    def placement(self, layout: str, salt: int = 0) -> Placement:
        """Where its elements lie in that layout.

        :meta private:
        """
        return place(tuple(self.shape), layout, salt)

    def __repr__(self) -> str:
        words = [str(self.shape), dtype_name(self.dtype)]
        for name in ("low", "high", "dist", "layouts", "requires_grad", "defined", "overwritten_in", "may_alias"):
            if (value := getattr(self, name, None)) is not None and value is not False:
                words.append(f"{name}={'...' if name == 'defined' else getattr(value, '__name__', repr(value))}")
        maker = "" if getattr(self, "data", None) is None else ".of"
        return f"{type(self).__name__}{maker}({', '.join(words)})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Input(TensorSpec):
    """A tensor that the operator reads and must not change.

    Args:
        shape: Its sizes.
        dtype: Any floating, complex, integer or bool dtype.
        low: No value is less than this.
        high: Every value is less than this.
        dist: Draws every run's values from one distribution, in place of the checker's own patterns: "normal",
            "uniform", a constant, a `torch.distributions` object, or a function from a shape to values.
        requires_grad: Checks the backward pass too.
        layouts: The layouts to try, which must all work. By default all are tried, and the operator may refuse.
        defined: A bool mask that broadcasts to the shape. Where it is false the operator gets poison, which must not
            reach a result: padding, or the unused pages of a cache.
        overwritten_in: "backward" or "forward". From that pass on, the operator may use it as scratch memory.
        data: The values, which `Input.of` sets.
    """

    low: float | None = None
    high: float | None = None
    dist: Distribution | None = None
    requires_grad: bool = False
    overwritten_in: str | None = None
    data: torch.Tensor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.requires_grad and is_integral(self.dtype):
            raise UsageError(f"requires_grad=True needs a floating or complex dtype, not {self.dtype}.")
        if self.overwritten_in is not None:
            object.__setattr__(self, "overwritten_in", str(self.overwritten_in).strip().lower())
            if self.overwritten_in not in (FORWARD, BACKWARD):
                raise unknown("pass for overwritten_in", self.overwritten_in, [FORWARD, BACKWARD])
            if self.overwritten_in == FORWARD and isinstance(self, InOut):
                raise UsageError('an InOut is judged after the call. For scratch, use Input(overwritten_in="forward").')
        if isinstance(self.dist, str):
            object.__setattr__(self, "dist", self.dist.strip().lower())
            if self.dist not in ("normal", "uniform"):
                raise unknown("distribution", self.dist, ["normal", "uniform", "a number", "a function of the shape"])
        elif not (
            callable(self.dist) or isinstance(self.dist, numbers.Number | torch.distributions.Distribution | None)
        ):
            raise UsageError(f"dist is a name, a number or a function of the shape, not {self.dist!r}.")
        if self.low is not None or self.high is not None:
            try:
                make_tensor(0, dtype=self.dtype, device="cpu", low=self.range[0], high=self.range[1])
            except (TypeError, ValueError) as error:
                raise UsageError(f"{error}.") from None

    @classmethod
    def of(cls, tensor: Any, *, requires_grad: bool | None = None, **options: Any) -> Self:
        """Uses these values in every run, and these strides in the plain ones.

        Args:
            tensor: A dense tensor, or anything that `torch.as_tensor` takes. It is copied.
            requires_grad: By default the tensor's own.
            options: `layouts`, `defined` and `overwritten_in`, as for `Input`.
        """
        given = torch.as_tensor(tensor)
        if given.layout != torch.strided or given.is_nested or given.is_meta:
            raise UsageError(f"{cls.__name__}.of takes a dense tensor with data. Pass a sparse one as its parts.")
        data = _copy_with_strides(given, "cpu")
        grad = given.requires_grad if requires_grad is None else requires_grad
        return cls(data.shape, data.dtype, requires_grad=grad, data=data, **options)

    @property
    def range(self) -> tuple[float, float]:
        """`low` and `high`, with infinities for those not given."""
        return (-torch.inf if self.low is None else self.low, torch.inf if self.high is None else self.high)

    @functools.cached_property
    def data_span(self) -> tuple[int, int]:
        """The start and stop of the integers in `data`.

        :meta private:
        """
        assert self.data is not None
        low, high = self.data.long().aminmax()
        return int(low), int(high) + 1

    @property
    def is_free(self) -> bool:
        """Whether the checker chooses the values.

        :meta private:
        """
        return self.data is None and self.dist is None

    @property
    def plain_layout(self) -> str:
        """Given data keeps its strides.

        :meta private:
        """
        if self.data is not None and not self.data.is_contiguous() and AS_GIVEN in (self.layouts or [AS_GIVEN]):
            return AS_GIVEN
        return super().plain_layout

    def placement(self, layout: str, salt: int = 0) -> Placement:
        """Only given data has the layout `as_given`.

        :meta private:
        """
        if layout == AS_GIVEN and self.data is not None:
            return Placement(tuple(self.shape), self.data.stride())
        return super().placement(layout, salt)


class InOut(Input):
    """A tensor that the operator reads and then overwrites. It takes what `Input` takes."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Given(Input):
    """A tensor that came with no spec: a plain argument, or a module's parameter or buffer."""

    device: torch.device | None = None
    """Where the operator gets it, if not on the check's device."""
    is_parameter: bool = False
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those that the user has set on the tensor."""
    is_reference_only: bool = False
    is_replaced: bool = False
    """Whether the reference puts another tensor in its place. What the operator leaves there is then an output."""

    @classmethod
    def copy_of(cls, tensor: torch.Tensor, stays_on_its_device: bool) -> Self:
        return cls(
            tensor.shape,
            tensor.dtype,
            layouts=[AS_GIVEN],
            requires_grad=tensor.requires_grad,
            data=_copy_with_strides(tensor, tensor.device),
            device=tensor.device if stays_on_its_device else None,
            is_parameter=isinstance(tensor, torch.nn.Parameter),
            attributes=vars(tensor),
        )

    @property
    def is_widened(self) -> bool:
        """For the reference. Integers and 8-bit floats may be packed, so their dtype is part of their meaning."""
        return not is_integral(self.dtype) and self.dtype.itemsize > 1

    def dressed(self, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor` with the class and attributes of the original. autograd forbids updating a parameter in place."""
        if self.is_parameter and not (isinstance(self, InOut) and self.requires_grad):
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        vars(tensor).update(self.attributes)
        return tensor

    def __repr__(self) -> str:
        return f"<{dtype_name(self.dtype)} tensor of shape {self.shape}>"


class Updated(Given, InOut):
    """One that the reference changes in place. The operator must change it alike."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Output(TensorSpec):
    """A tensor that the operator must write, and must not read before it has.

    Args:
        shape: Its sizes.
        dtype: The reference's values are rounded to it: floats overflow to infinity, and integers wrap around.
        layouts: The layouts to try, which must all work. By default all are tried, and the operator may refuse.
        defined: A bool mask that broadcasts to the shape. Where it is false, the output may hold anything.
        may_alias: The name of an input, or several. The operator is also called with that input as this output.
    """

    may_alias: str | Sequence[str] | None = None

    @property
    def aliased_inputs(self) -> Sequence[str]:
        """`may_alias` as a list.

        :meta private:
        """
        return [self.may_alias] if isinstance(self.may_alias, str) else self.may_alias or []


class Workspace(TensorSpec):
    """`size` bytes of aligned scratch memory, which start out dirty."""

    def __init__(self, size: int) -> None:
        super().__init__((_size(size, "a workspace's size"),), torch.uint8, layouts=[CONTIGUOUS])

    def __repr__(self) -> str:
        return f"Workspace({self.shape[0]})"


@dataclass(frozen=True)
class Algorithm:
    """An argument that names an algorithm. The reference does not get it, and a failure lists the available ones.

    Args:
        name: The operator gets this, which forces the algorithm.
        available: The names on offer, or a function from the operator's arguments (a dict) to them.
        chosen: A function from the operator's arguments to the name that its heuristic picks. With it the operator
            gets None, and the check asserts that the pick is `name`.
    """

    name: str
    available: Iterable[str] | Callable[[dict[str, Any]], Iterable[str]] = field(repr=False)
    chosen: Callable[[dict[str, Any]], str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.available):
            names = [self.available] if isinstance(self.available, str) else self.available
            object.__setattr__(self, "available", tuple(names))
