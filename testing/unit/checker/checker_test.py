import dataclasses
import os
import pickle
import subprocess
import sys
import unittest

import numpy as np
import pytest
import torch

from devtest import Algorithm, Bug, Checker, CheckFailure, InOut, Input, Output, UsageError, Workspace

X = Input((5, 7))


def doubled(x):
    return 2 * x


def chaotic(x):
    return (x * 1e9 / 3).sin()


def failure_of(op, reference=doubled, **arguments):
    with pytest.raises(CheckFailure) as caught:
        Checker(op, reference).check(**(arguments or {"x": X}))
    return caught.value


def test_each_function_gets_its_arguments():
    seen = {}
    token = object()

    def op(**arguments):
        seen.setdefault("op", dict(arguments))
        arguments["y"].add_(arguments["x"])
        arguments["out"].copy_(arguments["n"])

    def reference(**arguments):
        seen.setdefault("reference", dict(arguments))
        return arguments["n"], arguments["y"].add_(arguments["x"])

    specs = {"x": Input(3, torch.half), "n": Input(3, torch.int8), "out": Output(3, torch.int32), "y": InOut(3)}
    Checker(op, reference).check(**specs, work=Workspace(10), token=token)
    dtypes = {who: {name: getattr(x, "dtype", x) for name, x in got.items()} for who, got in seen.items()}
    assert dtypes["op"] == {name: spec.dtype for name, spec in specs.items()} | {"work": torch.uint8, "token": token}
    assert dtypes["reference"] == {"x": torch.double, "n": torch.int64, "y": torch.double, "token": token}
    assert seen["op"]["work"].shape == (10,) and seen["op"]["work"].data_ptr() % 256 == 0


def test_a_failure_says_what_where_and_how_to_replay_it(use_settings):
    def op(x, out, scale):
        out[:, :6] = scale * x[:, :6]

    use_settings(seed=77)
    failure = failure_of(op, lambda x, scale: scale * x, x=Input((5, 7), low=0), out=Output((5, 7)), scale=2.0)
    assert isinstance(failure, AssertionError)
    lines = str(failure).splitlines()
    assert lines[0] == "memory bug: unwritten output"
    assert "5 of its 35 elements are wrong, all in the last column." in lines
    assert "  call:    op(x=Input((5, 7), float32, low=0), out=Output((5, 7), float32), scale=2.0) on cpu" in lines
    assert "  seed:    77" in lines
    assert "DEVTEST_SEED=77" in lines[-1]
    assert pickle.loads(pickle.dumps(failure)).kind is Bug.UNWRITTEN_OUTPUT


def test_the_seed_alone_decides_the_data_and_the_callers_random_numbers_are_left_alone():
    def first_input(seed):
        seen = []
        checker = Checker(lambda x: seen.append(x.clone()) or 2 * x, doubled, seed=seed)
        checker.check(x=Input(9, dist=torch.rand), constraint=lambda a: a["x"].add_(torch.rand(9)))
        return seen[0]

    state = torch.get_rng_state()
    first = first_input(1)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(3)
    assert torch.equal(first_input(1), first) and not torch.equal(first_input(2), first)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (lambda x: x, lambda x: x),
        (lambda x: x.T, lambda x: x.numpy().T),
        (lambda x: x.sum().item(), lambda x: float(x.sum())),
        (lambda x: x.numpy() * 2, doubled),
        (lambda x: x.max(1), lambda x: (x.amax(1), x.argmax(1))),
        (lambda x: {"a": -x, "b": [x + 1, None]}, lambda x: (-x, x + 1)),
        (lambda x: x.to_sparse(), lambda x: x),
        (lambda x: x.bfloat16(), lambda x: x.bfloat16()),
        (lambda x: torch.fft.fft(x).conj(), lambda x: np.fft.fft(x.numpy()).conj()),
    ],
)
def test_results_of_every_form_are_compared(op, reference):
    assert Checker(op, reference).check(x=X).probes
    assert failure_of(lambda x: op(x + 1), reference).kind is Bug.WRONG_RESULT


@pytest.mark.parametrize("handed_back", [lambda out: out, lambda out: 0, lambda out: object(), lambda out: out[0]])
def test_a_returned_argument_or_status_needs_no_expectation(handed_back):
    assert Checker(lambda x, out: handed_back(out.copy_(2 * x)), doubled).check(x=X, out=Output((5, 7))).probes


@pytest.mark.parametrize(
    "dtype",
    [
        *[torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.uint32, torch.int64, torch.uint64],
        *[torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.half, torch.double, torch.cfloat],
        torch.cdouble,
    ],
    ids=str,
)
def test_every_dtype_is_guarded(dtype):
    arguments = {"x": Input((4, 9), dtype), "out": Output((4, 9), dtype), "special_values": True}
    assert Checker(lambda x, out: out.copy_(x), lambda x: x).check(**arguments).probes
    assert failure_of(lambda x, out: out[:3].copy_(x[:3]), lambda x: x, **arguments).kind is Bug.UNWRITTEN_OUTPUT


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (1, 1, 1), (2, 3, 4, 5, 2)])
def test_every_shape_works(shape):
    assert Checker(lambda x, out: out.copy_(2 * x), doubled).check(x=Input(shape), out=Output(shape)).probes


def test_an_empty_output_is_still_guarded():
    def op(x, out):
        out.as_strided((1,), (1,)).zero_()

    assert failure_of(op, x=Input(0), out=Output(0)).kind is Bug.OUT_OF_BOUNDS_WRITE


def test_an_output_that_is_resized_fails():
    assert (
        failure_of(lambda x, out: out.resize_(35).copy_(2 * x.flatten()), x=X, out=Output((5, 7))).kind
        is Bug.WRONG_SHAPE
    )


class TestRefusals:
    @staticmethod
    def contiguous_only(x, error=ValueError):
        if not x.is_contiguous():
            raise error("x must be contiguous")
        return 2 * x

    def test_are_listed(self):
        result = Checker(self.contiguous_only, doubled).check(x=X)
        assert [refusal.layout for refusal in result.refusals] == ["strided", "transposed", "padded"]
        assert "Refused x padded: ValueError: x must be contiguous" in str(result)

    def test_a_named_layout_must_work(self):
        failure = failure_of(self.contiguous_only, x=Input((5, 7), layouts=["contiguous", " Transposed"]))
        assert failure.kind is Bug.EXCEPTION and isinstance(failure.__cause__, ValueError)

    def test_only_named_layouts_are_tried(self):
        strides = set()
        Checker(lambda x: strides.add(x.stride()) or 2 * x, doubled).check(x=Input((5, 7), layouts="transposed"))
        assert strides == {(1, 5)}

    def test_a_mistake_is_none(self):
        assert failure_of(lambda x: self.contiguous_only(x, NameError)).kind is Bug.EXCEPTION

    def test_an_error_on_the_plain_layout_is_none(self):
        assert failure_of(lambda x: x.view(4)).kind is Bug.EXCEPTION

    @pytest.mark.parametrize(
        ("message", "kind"),
        [
            ("CUDA error: misaligned address", Bug.ASSUMED_ALIGNMENT),
            ("Triton Error [CUDA]: an illegal memory access was encountered", Bug.DEVICE_FAULT),
        ],
    )
    def test_a_device_fault_is_none(self, message, kind):
        def op(x):
            if x.data_ptr() % 16:
                raise RuntimeError(message)
            return 2 * x

        assert failure_of(op).kind is kind

    @pytest.mark.parametrize("shape", [(5, 7), (200, 300)])
    def test_one_cannot_hide_another_arguments_bug(self, shape):
        def op(x, out):
            if not out.is_contiguous():
                raise ValueError("out must be contiguous")
            out.copy_(2 * x.as_strided(shape, out.stride()))

        failure = failure_of(op, x=Input(shape), out=Output(shape))
        assert failure.kind is Bug.IGNORED_STRIDES and "when x is strided" in str(failure)


def test_a_skip_in_the_operator_stays_a_skip():
    def op(x):
        raise unittest.SkipTest("not here")

    with pytest.raises(unittest.SkipTest):
        Checker(op, doubled).check(x=X)


def test_given_data_keeps_its_values_and_plain_strides():
    table = torch.arange(3).expand(4, 3)
    seen = []
    result = Checker(lambda x, t: seen.append(t.stride()) or x[t], lambda x, t: x[t]).check(
        x=Input(3), t=Input.of(table)
    )
    assert seen[0] == (0, 1) and (3, 1) in seen and not result.refusals
    state = torch.ones(4)
    Checker(lambda y: y.mul_(3), lambda y: torch.full((4,), 3.0)).check(y=InOut.of(state))
    assert state.tolist() == [1] * 4


def test_undefined_elements_may_hold_anything():
    def op(x, out):
        out[:, :4] = 2 * x[:, :4]

    assert Checker(op, doubled).check(x=X, out=Output((5, 7), defined=torch.arange(7) < 4), deterministic=True).probes
    assert failure_of(op, x=X, out=Output((5, 7), defined=torch.arange(7) < 5)).kind is Bug.UNWRITTEN_OUTPUT


def test_an_option_goes_to_the_operator_if_it_has_such_a_parameter():
    seen = set()
    checker = Checker(lambda x, deterministic: seen.add(deterministic) or 2 * x, lambda x, deterministic: 2 * x)
    checker.check(x=X, deterministic="mine")
    assert seen == {"mine"}


def test_patterns_that_the_reference_cannot_take_are_listed():
    def reference(x):
        if x.abs().max() > 100:
            raise OverflowError
        return x.log()

    skipped = Checker(lambda x: x.log(), reference).check(x=X).skipped
    assert "all-negative values: the reference gives only NaN" in skipped
    assert "large values: the reference raised OverflowError()" in skipped


def test_a_matrix_that_is_singular_only_once_rounded_is_passed_over():
    def cholesky(x):
        return torch.linalg.cholesky(x)

    def positive_definite(arguments):
        return {"x": arguments["x"] @ arguments["x"].T + 0.1 * torch.eye(12)}

    for seed in range(5):
        assert Checker(cholesky, cholesky, seed=seed, constraint=positive_definite).check(x=Input((12, 12))).probes


def test_an_argument_called_result_does_not_hide_the_returned_value():
    arguments = {"x": X, "result": Output((5, 7))}
    failure = failure_of(lambda x, result: result.copy_(x) + 1, lambda x: (x, x), **arguments)
    assert "result[0][" in str(failure)


class TestBackward:
    def test_through_an_output_and_an_inout(self):
        def op(x, y, out, factor=1):
            out.copy_(x.sin())
            y.add_(x + (x - x.detach()) * (factor - 1))

        specs = {"x": Input(9, requires_grad=True), "y": InOut(9, requires_grad=True), "out": Output(9)}
        with torch.no_grad():
            assert Checker(op, lambda x, y: (y + x, x.sin())).check(**specs).probes
        failure = failure_of(lambda **given: op(**given, factor=2), lambda x, y: (y + x, x.sin()), **specs)
        assert failure.kind is Bug.WRONG_GRADIENT and "x.grad[" in str(failure)

    def test_a_missing_gradient_fails(self):
        x = Input(9, requires_grad=True)
        assert failure_of(lambda x: 2 * x.detach(), x=x).kind is Bug.WRONG_GRADIENT
        assert failure_of(lambda x, y: x + y.detach(), lambda x, y: x + y, x=x, y=x).kind is Bug.WRONG_GRADIENT

    def test_a_true_gradient_of_zero_may_come_out_as_noise(self):
        x = Input((9, 30), requires_grad=True)
        assert Checker(lambda x: x.log_softmax(1).exp().sum(1), lambda x: x.softmax(1).sum(1)).check(x=x).probes


class TestVerify:
    @staticmethod
    def points_at_a_maximum(inputs, outputs):
        return inputs["x"].gather(1, outputs["at"][:, None])[:, 0] == inputs["x"].amax(1)

    def check(self, op):
        checker = Checker(op, verify=self.points_at_a_maximum, constraint=lambda a: {"x": a["x"].round()})
        return checker.check(x=X, at=Output(5, torch.int32))

    def test_takes_any_right_answer(self):
        assert self.check(lambda x, at: at.copy_(6 - x.flip(1).argmax(1))).probes

    @pytest.mark.parametrize(
        ("op", "kind"),
        [
            (lambda x, at: at.copy_(x.argmin(1)), Bug.WRONG_RESULT),
            (lambda x, at: at.fill_(99), Bug.WRONG_RESULT),
            (lambda x, at: at[1:].copy_(x[1:].argmax(1)), Bug.UNWRITTEN_OUTPUT),
        ],
    )
    def test_names_the_bug(self, op, kind):
        with pytest.raises(CheckFailure) as caught:
            self.check(op)
        assert caught.value.kind is kind


class TestAlgorithm:
    @staticmethod
    def op(x, algorithm):
        return 3 * x if algorithm == "fast" else 2 * x

    def test_is_forced_and_a_failure_lists_the_others(self):
        assert Checker(self.op, doubled).check(x=X, algorithm=Algorithm("safe", ["fast", "safe"])).probes
        failure = failure_of(self.op, x=X, algorithm=Algorithm("fast", lambda arguments: ["fast", "safe"]))
        assert failure.kind is Bug.WRONG_RESULT and "algorithm: fast, safe" in str(failure)

    def test_must_be_available(self):
        failure = failure_of(self.op, x=X, algorithm=Algorithm("winograd", ["fast", "safe"]))
        assert failure.kind is Bug.WRONG_ALGORITHM and "algorithm: fast, safe" in str(failure)

    def test_is_asserted(self):
        wanted = Algorithm(
            "fast", ["fast", "safe"], chosen=lambda arguments: "fast" if len(arguments["x"]) > 4 else "safe"
        )
        assert Checker(self.op, doubled).check(x=X, algorithm=wanted).probes  # the operator got None
        assert "chose 'safe', not 'fast'" in str(failure_of(self.op, x=Input(2), algorithm=wanted))


def test_benchmark_times_only_a_correct_operator():
    measurement = Checker(doubled, doubled).benchmark(x=X, min_run_time=0.01)
    assert measurement.median > 0 and measurement.task_spec.sub_label == "x=Input((5, 7), float32)"
    with pytest.raises(CheckFailure):
        Checker(lambda x: x, doubled).benchmark(x=X)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Checker(lambda x: x.log(), lambda x: x.log()).check(x=Input(5, high=-1)), "could not fail"),
        (lambda: Checker(lambda x: None, lambda x: ()).check(x=X), "could not fail"),
        (lambda: Checker(doubled).check(x=X), "could not fail"),
        (lambda: Checker(doubled, verify=lambda inputs, outputs: None).check(x=X), "accepts nonsense for result"),
        (lambda: Checker(doubled, lambda x: None).check(x=X), "nothing judges result"),
        (lambda: Checker(chaotic, chaotic).check(x=Input(99, dist="normal")), "zeros would pass"),
        (lambda: Checker(doubled, doubled, "meta").check(x=Input(3)), "holds no values"),
        (lambda: Checker(doubled, doubled).check(x=X, out=Output(0, defined=torch.ones(3))), "does not broadcast"),
        (lambda: Checker(lambda x, out: 0, doubled).check(x=X, out=Output((5, 7), defined=False)), "could not fail"),
        (lambda: Checker(lambda x, out: out.copy_(2 * x) + 0, doubled).check(x=X, out=Output((5, 7))), "1 new tensor"),
        (lambda: Checker(lambda x: None, doubled).check(x=X), "reference describes 1"),
        (lambda: Checker(doubled, lambda x: ()).check(x=X, out=Output(3)), "what each of out must hold"),
        (lambda: Checker(doubled, doubled).check(x=X, out=Output(3)), r"gives out the shape \(5, 7\)"),
        (lambda: Checker(doubled, lambda y: y).check(x=X), "It gets x by keyword"),
        (lambda: Checker(doubled, lambda x: "two").check(x=X), "not a str"),
        (lambda: Checker(doubled, lambda x: 2 * x.detach()).check(x=Input(3, requires_grad=True)), "differentiable"),
        (lambda: Checker(doubled, doubled).check(x=Input), "lacks its arguments"),
        (lambda: Checker(doubled, doubled).check(x=X, constraint=lambda a: a["x"] > 0), "in place"),
        (lambda: Checker(doubled, doubled).check(x=X, constraint=lambda a: {"y": 1}), "it set 'y'"),
        (lambda: Checker(doubled, doubled).check(x=X, tolerance={"reslt": 1e-3}), "Did you mean 'result'"),
        (lambda: Checker(doubled, doubled).check(x=Input(3, dist=lambda shape: torch.ones(2))), "has shape"),
        (lambda: Checker(doubled, doubled, tolerance=-1), "0 or more"),
        (lambda: Checker(doubled, doubled, tolerance=(1, 2)), "a number, a Tolerance"),
        (lambda: Checker(doubled, doubled, compute_dtype=torch.int8), "floating"),
        (lambda: Checker(3, doubled), "two functions"),
        (lambda: Input(torch.ones(3)), "Input.of"),
        (lambda: Input(3, 4), "then a dtype"),
        (lambda: Input((-1,)), "0 or more"),
        (lambda: Input(3, low=2, high=1), "low must be less than high"),
        (lambda: Input(3, torch.uint8, high=0), "has no value"),
        (lambda: Input(3, torch.int32, requires_grad=True), "floating"),
        (lambda: Input(3, dist="gauss"), "unknown distribution"),
        (lambda: Input(3, layouts=["transpose"]), "Did you mean 'transposed'"),
        (lambda: Input(3, layouts=[]), "unknown layout"),
        (lambda: Workspace(1.5), "integers"),
    ],
)
def test_a_mistake_in_the_check_is_a_usage_error(action, message):
    with pytest.raises(UsageError, match=message):
        action()


def test_specs_are_values():
    assert (
        repr(dataclasses.replace(Input((2, 3), torch.half, low=0), high=1)) == "Input((2, 3), float16, low=0, high=1)"
    )


def test_a_plain_script_imports_no_extras_and_a_crash_names_its_probe():
    script = """
import ctypes, resource, sys
from devtest import Checker, Input
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
Checker(lambda x: x + 1, lambda x: x + 1).check(x=Input(9))
print(list({"hypothesis", "PIL", "torch.utils.benchmark", "devtest.cases", "sympy"} & set(sys.modules)), flush=True)
Checker(lambda x: ctypes.string_at(0) if x.data_ptr() % 16 else x, lambda x: x).check(x=Input(9))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", script], capture_output=True, text=True, env=environment
    )
    assert run.stdout == "[]\n"
    assert "devtest check with ordinary values, x misaligned" in run.stderr
