"""What the operator returns: which of it is judged, and whether it has the right dtype and memory of its own."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from devtest.checker.call import Call, Tensors, Unpaired, as_tensor
from devtest.checker.elements import wide, widened
from devtest.checker.inputs.draw import Draw
from devtest.checker.memory.aliasing import shared_memory
from devtest.checker.memory.layouts import Placement
from devtest.checker.options import Options
from devtest.checker.reference import for_reference, raw_answers
from devtest.checker.results import Bug
from devtest.checker.signature.pairing import Item, Outline, in_order_of, items_of
from devtest.checker.signature.trees import Keys, leaves
from devtest.checker.tolerance.judged_output import Mismatch
from devtest.settings import UsageError, unknown
from devtest.tensors import is_integral
from devtest.tensors.formats import FLOAT_FORMATS, dtype_name, integer_range

_WIDEST = (torch.float64, torch.complex128)


def results_to_judge(returned: Any, arguments: Tensors, call: Call, outline: Outline | None) -> dict[str, Any]:
    """By name. With no outline from a reference, they are all that are new.

    An argument that is handed back, or a status code beside the outputs, needs no expectation.
    """
    items = [item for item in items_of(returned) if item.value is None or as_tensor(item.value) is not None]
    choices = _choices([item for item in items if item.value is not None], arguments, call)
    if outline is None:
        chosen = choices[0 if call.written else -1]
        return dict(zip(call.result_names(len(chosen)), (item.value for item in chosen), strict=True))
    # The reference's None leaves a result to `verify`, or stands for the operator's own None.
    with_values = {name: place for name, place in outline.items() if not place.is_none}
    tries = [(outline, each) for each in [*choices, items]] + [(with_values, each) for each in choices]
    fitting = [(places, each) for places, each in tries if len(places) == len(each)]
    for places, each in fitting:
        if (paired := in_order_of([place.keys for place in places.values()], each)) is not None:
            results = {name: item.value for name, item in zip(places, paired, strict=True) if item.value is not None}
            if results.keys() >= with_values.keys():
                return results
    ours, theirs = _listed(item.keys for item in items), _listed(place.keys for place in outline.values())
    if ours and theirs and ours != theirs:
        raise Unpaired(
            f"the operator returned the keys {ours}, but the reference {theirs}. "
            "Give both the same keys, or return a tuple from one of them to pair them in order."
        )
    written = f"what {', '.join(call.described)} must hold, then " if call.described else ""
    raise Unpaired(
        f"the operator returned {len(choices[0])} new tensor(s), but the reference describes {len(with_values)}. "
        f"It must return {written}one value for each that the operator returns."
    )


def _choices(items: list[Item], arguments: Tensors, call: Call) -> list[list[Item]]:
    """Those that a reference may mean, from only the new tensors to all of them."""
    ours = {tensor.untyped_storage().data_ptr() for tensor in arguments.values()}
    updated = {id(arguments[name]) for name in call.given if name in call.written}
    pairs = [(item, tensor) for item in items if (tensor := as_tensor(item.value)) is not None]
    arrays = [(item, tensor) for item, tensor in pairs if tensor.ndim or isinstance(item.value, torch.Tensor)]
    new = [item for item, tensor in arrays if tensor.untyped_storage().data_ptr() not in ours]
    return [new, [item for item, _ in arrays if id(item.value) not in updated], [item for item, _ in arrays], items]


def _listed(all_keys: Iterable[Keys]) -> str:
    return ", ".join(sorted({"".join(f"[{key!r}]" for key in keys) for keys in all_keys if keys}))


def _declared(returns: Any, results: Tensors) -> Mapping[str, torch.dtype | None]:
    """One dtype for several results is meant for those of its kind, such as the values and not the indices."""
    if isinstance(returns, Mapping):
        for name in returns.keys() - results.keys():
            raise unknown("result in returns", str(name), results)
        return returns
    if returns is None:
        return {}
    if isinstance(returns, torch.dtype):
        alike = [name for name, values in results.items() if is_integral(values.dtype) == is_integral(returns)]
        return dict.fromkeys(alike or results, returns)
    if len(dtypes := list(leaves(returns))) != len(results):
        raise UsageError(f"returns names {len(dtypes)} dtype(s), but the operator has {len(results)} result(s).")
    return dict(zip(results, dtypes, strict=True))


def _first_unfit(expected: torch.Tensor, dtype: torch.dtype, atol: float) -> Any:
    """A value that no integer of this dtype comes within `atol` of."""
    if expected.dtype == dtype or not expected.numel():
        return None
    values, held = wide(expected).view(-1), integer_range(dtype)
    nearest = values.real.round().clamp_(float(held.start), float(held.stop - 1))
    unfit = ((values - nearest).abs() > atol) & values.isfinite()
    return expected.view(-1)[unfit.byte().argmax()].item() if unfit.any() else None


class ResultRules:
    """The reference sets them, when it is called as the operator is."""

    def __init__(self, call: Call, options: Options, first: Draw) -> None:
        self._call, self._options, self._first = call, options, first
        self._floats = {spec.dtype for spec in call.inputs.values() if not is_integral(spec.dtype)}
        self._allowed_aliases: set[tuple[str, str]] = set()

    def _answers(self, tensors: Tensors) -> dict[str, Any]:
        """Empty if the reference cannot take these tensors: it owes us only the widened ones."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return raw_answers(self._call, tensors)
        except Exception:
            return {}

    @functools.cached_property
    def _working_dtypes(self) -> dict[str, torch.dtype]:
        inputs = {
            name: self._first.inputs[name].to(self._call.reference_device, copy=True) for name in self._call.inputs
        }
        answers = self._answers(inputs).items()
        return {name: tensor.dtype for name, answer in answers if (tensor := as_tensor(answer)) is not None}

    def wrong_dtype(self, draw: Draw, results: Tensors, numbers: Iterable[str]) -> Mismatch | None:
        """`numbers` are the results that were plain numbers, whose dtype the operator did not choose."""
        declared = _declared(self._options.returns, results)
        for name, values in results.items():
            expected, dtype = draw.expected.get(name), values.dtype
            if (wanted := declared.get(name)) is not None:
                reason = None if dtype == wanted else f"returns= says {dtype_name(wanted)}."
            elif expected is None or (name in numbers and not is_integral(dtype)):
                reason = None
            elif reason := (self._integer_objection if is_integral(dtype) else self._objection)(name, dtype, expected):
                reason += f"\nIf it is meant to be {dtype_name(dtype)}, pass returns={dtype}."
            if reason:
                return Mismatch(name, f"{name} is {dtype_name(dtype)}, but {reason}", Bug.WRONG_DTYPE)
        return None

    def _integer_objection(self, name: str, dtype: torch.dtype, expected: torch.Tensor) -> str | None:
        """Any dtype that holds the answer will do. It may wrap around only where the reference's own does."""
        unfit = _first_unfit(expected, dtype, self._options.tolerance_for(name, dtype).atol or 0)
        if unfit is None or self._working_dtypes.get(name) == dtype:
            return None
        return f"that cannot hold {unfit}, which the reference gives."

    def _objection(self, name: str, dtype: torch.dtype, expected: torch.Tensor) -> str | None:
        # The usual case spares a call of the reference. A product of 16-bit matrices can take minutes on a CPU.
        matrices = sum(len(spec.shape) > 1 for spec in self._call.inputs.values())
        is_usual = self._floats == {dtype} and expected.dtype == (
            torch.complex128 if dtype.is_complex else torch.float64
        )
        if is_usual and not self._call.is_small and (dtype.itemsize > 2 or matrices > 1):
            return None
        working = self._working_dtypes.get(name)
        if working is not None and working not in _WIDEST:
            return None if dtype == working else f"the reference gives {dtype_name(working)} for these inputs."
        # A reference that always works in float64, as with numpy, tells only the kind of number.
        if is_integral(expected.dtype) or dtype.is_complex != expected.is_complex():
            return f"the reference gives {dtype_name(expected.dtype)}."
        longer = [each for each in self._floats if each.itemsize > 1]
        bits = [FLOAT_FORMATS[each].fraction_bits for each in longer or self._floats or [torch.bfloat16]]
        if dtype in FLOAT_FORMATS and FLOAT_FORMATS[dtype].fraction_bits < min(bits):
            return "the inputs have more digits."
        return None

    def wrong_alias(
        self, draw: Draw, aliases: Sequence[tuple[str, str]], placements: Mapping[str, Placement]
    ) -> Mismatch | None:
        """Whether `contiguous`, `reshape` or `to` copies depends on the strides and dtypes, so both ways are tried."""
        pairs = [
            pair for pair in aliases if pair not in self._allowed_aliases and draw.expected.get(pair[0]) is not None
        ]
        if not pairs:
            return None
        call, device = self._call, self._call.reference_device
        as_placed = {name: _placed(draw.inputs[name], placements[name], device) for name in call.inputs}
        for tensors in (as_placed, for_reference(call, {name: widened(draw.inputs[name]) for name in call.inputs})):
            self._allowed_aliases.update(shared_memory(self._answers(tensors), tensors))
        for name, other in pairs:
            if (name, other) not in self._allowed_aliases:
                text = (
                    f"{name} shares memory with {other}, and the reference's does not.\n"
                    "A caller who writes to one changes the other. Return a copy."
                )
                return Mismatch(name, text, Bug.ALIASED_RESULT)
        return None


def _placed(values: torch.Tensor, placement: Placement, device: torch.device) -> torch.Tensor:
    tensor = torch.empty_strided(placement.shape, placement.strides, dtype=values.dtype, device=device)
    tensor[placement.distinct].copy_(values[placement.distinct])
    return tensor
