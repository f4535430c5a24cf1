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
        result("cpu", "float32", {"aspect/my/norm/huge": "passed: left out 8 GiB"}),
        result("cuda", "float32", {"aspect/my/norm/values": "failed"}),
    ]
    norm = {"operator": "my/norm", "device": "cpu"}
    assert lists(laptop, server) == {
        "Operators": [
            norm | {"outcome": "passed", "aspects": "huge, values, vmap (float32)"},
            norm | {"outcome": "refused", "aspects": "vmap (float16)"},
            norm | {"outcome": "not applicable", "aspects": "graph"},
            norm | {"device": "cuda", "outcome": "failed", "aspects": "values"},
            norm | {"device": "cuda", "outcome": "no result", "aspects": "graph, huge, vmap"},
        ],
        "What aspects left out": [
            norm | {"aspect": "huge", "outcome": "passed", "why": "left out 8 GiB"},
            norm | {"aspect": "vmap (float16)", "outcome": "refused", "why": "no: half"},
        ],
    }


def test_an_aspect_whose_case_was_skipped_or_crashed_is_listed():
    def generated(aspect, status, *properties):
        return Result(Case("a.py", f"TestF.test_{aspect}", aspect, "cpu"), status, properties=properties)

    cases = [
        generated("values", Status.PASSED, ("aspect/f/values", "passed")),
        generated("vmap", Status.SKIPPED, ("aspect/f/vmap", "refused: no rule")),
        generated("bounds", Status.FAILED),
        generated("huge", Status.SKIPPED),
        result("cpu", "", {})._replace(status=Status.FAILED),
    ]
    assert [(row["outcome"], row["aspects"]) for row in lists(cases)["Operators"]] == [
        ("failed", "bounds"),
        ("passed", "values"),
        ("refused", "vmap"),
        ("not run", "huge"),
    ]


def test_a_benchmark_has_a_row_for_each_title():
    figures = {"benchmark/f/time": "1 ms", "benchmark/f/ratio": "2.0", "benchmark/f backward/time": "3 ms", "n": "4"}
    assert lists([result("cuda", "", figures)])["Benchmarks"] == [
        {"benchmark": "f", "device": "cuda", "time": "1 ms", "ratio": "2.0"},
        {"benchmark": "f backward", "device": "cuda", "time": "3 ms"},
    ]
