import pytest
import torch

from devtest import CheckFailure, Input, Operator, UsageError, load_inputs


def double(x):
    return x * 2


def test_check_tells_of_every_aspect_and_leaves_out_the_slow_one(declare):
    result = declare(double).check()
    statuses = {name: coverage.status for name, coverage in result.items()}
    assert {name for name, status in statuses.items() if status == "passed"} == {
        *("values", "sizes", "nan", "reruns", "compile", "autocast", "vmap", "dtypes", "huge", "bounds")
    }
    assert statuses["compile_inductor"] == "not run"
    assert "  gradients                 not applicable: no input requires grad\n" in str(result)


def test_check_runs_each_declared_dtype_unless_it_is_given_one(declare):
    operator = declare(lambda x: x * (2 if x.dtype == torch.float32 else 3), dtypes=[torch.float32, torch.half])
    assert operator.check(dtype=torch.float32, aspects="values")["values"].status == "passed"
    with pytest.raises(CheckFailure, match="float16"):
        operator.check(aspects="values")


def test_the_typical_call_may_not_be_refused(declare, finds):
    assert "ValueError" in finds(declare(lambda x: int("no")), "values")


def test_a_failure_saves_the_smallest_inputs_once(declare, tmp_path):
    with pytest.raises(CheckFailure, match="seed:    7") as caught:
        declare(lambda x: x * (2 + (x.shape[1] > 99)), output_dir=tmp_path).check(seed=7, aspects="sizes")
    assert list(tmp_path.iterdir()) == [caught.value.folder]
    assert load_inputs(caught.value.folder)["x"].shape == (1, 100)


def test_the_checkers_options_apply(declare):
    operator = declare(lambda x: x * 2.001, tolerance=1e-2, constraint=lambda arguments: {"x": arguments["x"].abs()})
    assert operator.check(aspects="values, sizes, nan")["sizes"].status == "passed"


def test_samples_are_real_arguments_that_repeat(declare):
    operator = declare(double, spec=dict(requires_grad=True, low=1, high=2), dtypes=[torch.half])
    samples = list(operator.samples("cpu", torch.half))
    assert [tuple(each["x"].shape) for each in samples] == [(4, 64), (2, 8), (33, 37)]
    assert all(x.dtype == torch.half and x.requires_grad and x.min() >= 1 for x in (each["x"] for each in samples))
    assert torch.equal(next(operator.samples())["x"], samples[0]["x"])


def test_random_data_in_the_arguments_repeats_and_leaves_the_callers_generator_alone():
    operator = Operator(double, double, lambda n: dict(x=Input.of(torch.randn(n))), sizes=dict(n=8))
    state = torch.get_rng_state()
    assert torch.equal(next(operator.samples())["x"], next(operator.samples())["x"])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(sizes=dict(n=-1)), "the size n is -1. Give its typical value"),
        (dict(sizes=dict(n=(1, 2))), r"the size n is \(1, 2\)"),
        (dict(sizes=dict(n=[])), r"the size n is \[\]"),
        (dict(sizes=dict(k=8)), "does not fit the sizes"),
        (dict(sizes=[8]), "sizes is a dict"),
        (dict(arguments=dict(x=Input((3,)))), "third argument is a function of the sizes"),
        (dict(dtypes=[]), "dtypes is a list"),
        (dict(dtypes="float32"), "dtypes is a list"),
        (dict(dtypes=[torch.half, torch.float]), "would all test the same call"),
        (dict(supports=["grahp"]), "Did you mean 'graph'"),
        (dict(decorators={"hug": print}), "Did you mean 'huge'"),
        (dict(tolerence=1), "Did you mean 'tolerance'"),
        (dict(errors=[ValueError]), "each of errors is"),
        (dict(errors=[(ValueError, {})]), "each of errors is"),
        (dict(arguments=lambda n: None), "returns None at the typical sizes"),
    ],
)
def test_a_bad_declaration_says_how_to_fix_it(changes, message):
    with pytest.raises(UsageError, match=message):
        Operator(double, double, **dict(arguments=lambda n: dict(x=Input((n,))), sizes=dict(n=8)) | changes).check()


def every_aspect(operator):
    """compile is left out for its time."""
    result = operator.check(aspects="values, sizes, gradients, nan, reruns, autocast, vmap, dtypes, huge, bounds")
    return {
        name: str(coverage) for name, coverage in result.items() if coverage.status not in ("passed", "not applicable")
    }


def test_positional_and_nested_arguments():
    operator = Operator(
        torch.cat, torch.cat, lambda n: ([Input((n, 3), requires_grad=True), Input((2, 3))], 0), sizes=dict(n=8)
    )
    assert every_aspect(operator) == {}
    assert torch.cat(*next(operator.samples())).shape == (10, 3)


def test_a_module_with_parameters_and_buffers():
    operator = Operator(
        torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4), lambda m: (Input((m, 4)),), sizes=dict(m=range(8, 100))
    )
    assert every_aspect(operator).keys() <= {"vmap"}


def test_layouts_that_are_declared_hold_for_every_aspect(declare):
    def by_columns(x):
        return x.as_strided(x.shape[::-1], (len(x), 1)).T * 2

    assert every_aspect(declare(by_columns, spec=dict(layouts=["transposed"]))).keys() == {"vmap"}
