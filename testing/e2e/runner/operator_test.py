"""An operator's cases in real processes."""

import sys

import pytest

from testing.e2e import processes

OVER_READ = """
    import ctypes
    from devtest import Input, Operator, instantiate_operator_tests

    def double(x):
        ctypes.string_at(x.data_ptr() + x.nbytes, 4)
        return x * 2

    operator = Operator(double, lambda x: x * 2, lambda n: dict(x=Input((n,))), sizes=dict(n=64))
    instantiate_operator_tests([operator], globals())
"""
RUNNERS = {
    "devtest": ["devtest.runner", "double_test.py", "--test_filter=bounds,values,vmap", "--xml_output_file=cases.xml"],
    "pytest": [
        "pytest",
        "-p",
        "devtest.runner.pytest_plugin",
        "-k",
        "bounds or values or vmap",
        "--junitxml=cases.xml",
    ],
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_read_out_of_bounds_fails_one_case_by_name_and_every_aspect_is_recorded(runner, tmp_path):
    processes.write(tmp_path, {"double_test.py": OVER_READ})
    result = processes.run([sys.executable, "-m", *RUNNERS[runner]], tmp_path, **processes.NO_GPU)
    found = processes.outcomes(tmp_path / "cases.xml")
    assert processes.kinds(found) == {
        "test_bounds_cpu_float32": "failure",
        "test_values_cpu_float32": "passed",
        "test_vmap_cpu_float32": "skipped",
    }, result.stdout
    assert "memory bug: out-of-bounds read" in found["test_bounds_cpu_float32"]
    report = processes.run([sys.executable, "-m", "devtest", "report", "cases.xml"], tmp_path).stdout
    assert all(word in report for word in ("refused", "not applicable", "graph")), report
