"""The lists of operators and benchmarks."""

from devtest.cli.reporting import findings
from devtest.cli.reporting.outputs import sections
from devtest.cli.reporting.results import Case, Machine, Result, Status


def result(device, dtype, properties):
    return Result(Case("a.py", "T.t", "T.t", device, dtype), Status.PASSED, properties=tuple(properties.items()))


def lists(*machines):
    found = findings.find([Machine(f"m{index}", tuple(results)) for index, results in enumerate(machines)])
    return {
        section.title: [{k: v for k, v in zip(section.columns, row, strict=True) if v} for row in section.rows]
        for section in sections.recorded(found)
    }


def test_each_aspect_of_each_operator_has_an_outcome():
    laptop = [
        result("cpu", "float32", {"aspect/my/norm/values": "passed", "aspect/my/norm/graph": "not applicable: CPU"}),
        result("cpu", "float32", {"aspect/my/norm/vmap": "passed", "aspect/my/norm/huge": "not run: slow"}),
        result("cpu", "float16", {"aspect/my/norm/values": "passed", "aspect/my/norm/vmap": "refused: no: half"}),
        result("cuda", "float32", {"aspect/my/norm/values": "passed", "aspect/ratio": "16:9"}),
    ]
    server = [
        result("cpu", "float32", {"aspect/my/norm/huge": "passed"}),
        result("cuda", "float32", {"aspect/my/norm/values": "failed"}),
    ]
    norm = {"operator": "my/norm", "device": "cpu"}
    assert lists(laptop, server) == {
        "Operators": [
            norm | {"passed": "values, vmap (float32), huge", "refused": "vmap (float16)", "not applicable": "graph"},
            norm | {"device": "cuda", "failed": "values", "no result": "graph, vmap, huge"},
        ],
        "Aspects that operators refused": [norm | {"aspect": "vmap (float16)", "why": "no: half"}],
    }


def test_a_benchmark_has_a_row_for_each_title():
    figures = {"benchmark/f/time": "1 ms", "benchmark/f/ratio": "2.0", "benchmark/f backward/time": "3 ms", "n": "4"}
    assert lists([result("cuda", "", figures)])["Benchmarks"] == [
        {"benchmark": "f", "device": "cuda", "time": "1 ms", "ratio": "2.0", "test": "T.t"},
        {"benchmark": "f backward", "device": "cuda", "time": "3 ms", "test": "T.t"},
    ]
