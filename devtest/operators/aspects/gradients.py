"""The ways in which autograd calls an operator, beyond one backward pass through all of it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from devtest.checker.call import Call
from devtest.checker.check import Check
from devtest.checker.probes.gradients import expanded_gradients
from devtest.checker.results import Bug, CheckFailure
from devtest.checker.session import Probe
from devtest.checker.signature.trees import leaves
from devtest.operators import wrapping
from devtest.operators.confirmation import IMPRECISE
from devtest.operators.declaration import Declaration
from devtest.operators.tester import Aspect, Tester
from devtest.operators.wrapping import Function

Derivative = Callable[[Function, Sequence[str], Sequence[int], dict[str, Any]], list[torch.Tensor]]
"""Takes a function, the inputs and the places of the results to differentiate, and the arguments."""


def _ragged(tester: Tester, *probes: Probe) -> Check:
    return tester.check_at(tester.sizes.right_around(33)[0], *probes)


def _tensors(returned: Any) -> list[torch.Tensor]:
    return [each for each in leaves(returned) if torch.is_tensor(each)]


def _differentiable(check: Check) -> list[int]:
    """The places of the returned tensors that both the operator and the reference differentiate."""
    places: list[set[int]] = []

    def spy(function: Function) -> Function:
        def call(**arguments: Any) -> Any:
            returned = function(**arguments)
            if found := {place for place, x in enumerate(_tensors(returned)) if x.requires_grad}:
                places.append(found)
            return returned

        return call

    wrapping.with_both(check, spy).run()
    return sorted(set.intersection(*places)) if places else []


def _first_order(tester: Tester) -> None:
    __tracebackhide__ = True
    check = _ragged(tester)
    names = check.call.differentiated
    choices = [[name] for name in names] + [[other for other in names if other != name] for name in names] + [names]
    for chosen in dict.fromkeys(tuple(each) for each in choices if each):
        tester.attempt(f"{' and '.join(chosen)} frozen", wrapping.frozen(check, chosen))
    tester.attempt("upstream gradients with stride 0", _ragged(tester, expanded_gradients.PROBE))
    places = _differentiable(check)
    for place in places if len(places) > 1 else ():
        only = functools.partial(_with_one_result_used, place)
        tester.attempt(f"a gradient for result[{place}] alone", wrapping.with_both(check, only))


def _with_one_result_used(place: int, function: Function) -> Function:
    def call(**arguments: Any) -> Any:
        returned = list(leaves(function(**arguments)))
        used = _tensors(returned)[place]
        return [each.detach() if torch.is_tensor(each) and each is not used else each for each in returned]

    return call


def _direction(like: torch.Tensor, key: int) -> torch.Tensor:
    """Random values that are the same in every dtype and on every device."""
    steps = torch.randint(-8, 9, like.shape, generator=torch.Generator().manual_seed(key), device="cpu")
    return (steps / 8).to(like.device, like.dtype)


def _retained_graph(tester: Tester) -> None:
    __tracebackhide__ = True
    check = _ragged(tester)

    def after_a_backward(**arguments: Any) -> Any:
        returned = check.call.op(**arguments)
        if roots := [
            x for x in _tensors([returned, [arguments[name] for name in check.call.written]]) if x.requires_grad
        ]:
            upstream = [_direction(root, place) for place, root in enumerate(roots)]
            torch.autograd.backward(roots, upstream, retain_graph=True)
        return returned

    tester.attempt("a second backward", wrapping.with_call(check, op=after_a_backward), any_error_refuses=True)


def _second_derivative(
    function: Function, names: Sequence[str], places: Sequence[int], arguments: dict[str, Any]
) -> list[torch.Tensor]:
    sources = {name: arguments[name].detach().requires_grad_() for name in names}
    with torch.enable_grad():
        results = _tensors(function(**arguments | sources))
        upstream = [_direction(results[place], place).requires_grad_() for place in places]
        roots, inputs = [results[place] for place in places], list(sources.values())
        firsts = torch.autograd.grad(roots, inputs, upstream, create_graph=True, allow_unused=True)
        grads = {name: grad for name, grad in zip(names, firsts, strict=True) if grad is not None}
        if cut := [name for name, grad in grads.items() if not grad.requires_grad]:
            raise NotImplementedError(f"the gradient of {cut[0]} does not require grad")
        # Not autograd.grad, which passes over the error that `once_differentiable` leaves in the graph.
        torch.autograd.backward(list(grads.values()), [_direction(x, 100 + k) for k, x in enumerate(grads.values())])
    return [torch.zeros_like(x) if x.grad is None else x.grad.clone() for x in (*inputs, *upstream)]


def _forward_derivative(
    function: Function, names: Sequence[str], places: Sequence[int], arguments: dict[str, Any]
) -> list[torch.Tensor]:
    with forward_ad.dual_level():
        duals = {
            name: forward_ad.make_dual(arguments[name], _direction(arguments[name], k)) for k, name in enumerate(names)
        }
        results = _tensors(function(**arguments | duals))
        tangents = [forward_ad.unpack_dual(results[place]).tangent for place in places]
        if any(tangent is None for tangent in tangents):
            raise NotImplementedError("the result has no tangent")
        return [tangent.clone() for tangent in tangents if tangent is not None]


def _compare(derivative: Derivative, what: str, tester: Tester) -> None:
    """Checks a derivative as if it were the operator."""
    __tracebackhide__ = True
    check = _ragged(tester)
    names, places = check.call.differentiated, _differentiable(check)
    if not places:
        tester.leave_out(what, "no returned tensor requires grad")
        return
    derived = wrapping.with_both(
        wrapping.frozen(check), lambda function: lambda **arguments: derivative(function, names, places, arguments)
    )
    tolerance = None if isinstance(check.options.tolerance, Mapping) else check.options.tolerance
    options = dataclasses.replace(check.options, verify=None, tolerance=tolerance, returns=None)
    try:
        tester.attempt(
            what,
            dataclasses.replace(derived, options=options),
            any_error_refuses=True,
            excused=(*IMPRECISE, Bug.WRONG_DTYPE),
        )
    except CheckFailure as failure:
        if failure.kind is Bug.WRONG_RESULT:
            wrapping.rename(failure, Bug.WRONG_GRADIENT, f"Here the results are {what}, along random directions.")
        raise


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    return None if call.differentiated else "no input requires grad"


def _why_not_twice(declaration: Declaration, call: Call, device: str) -> str | None:
    scratch = [name for name, spec in call.inputs.items() if spec.overwritten_in]
    return _why_not(declaration, call, device) or (f"{scratch[0]} is declared as overwritten" if scratch else None)


def _why_no_derivative(declaration: Declaration, call: Call, device: str) -> str | None:
    return _why_not_twice(declaration, call, device) or ("it writes to its arguments" if call.written else None)


ASPECTS = (
    Aspect("gradients", _first_order, _why_not),
    Aspect("gradients_retained_graph", _retained_graph, _why_not_twice),
    Aspect(
        "gradients_second_order",
        functools.partial(_compare, _second_derivative, "second derivatives"),
        _why_no_derivative,
    ),
    Aspect(
        "gradients_forward_mode",
        functools.partial(_compare, _forward_derivative, "forward-mode derivatives"),
        _why_no_derivative,
    ),
)
