import pytest
import torch

from devtest.cases import selection
from devtest.runner.engines.gtest.listing import Listed, Mark, entries, filters_from
from devtest.runner.planning import plan
from devtest.settings import Settings, UsageError
from devtest.tensors.formats import dtype_name


@pytest.mark.parametrize(
    ("listed", "source", "dtypes"),
    [
        (("Float32", "Int8", ""), "Float32.Int8", ()),
        (("All/Gemm", "Runs/nt_bfloat16", ""), "Gemm.Runs", ("bfloat16",)),
        (("Cast", "Runs/Float16_float8_e4m3fn", ""), "Cast.Runs", ("float16", "float8_e4m3fn")),
        (("Draw", "Runs/point8", ""), "Draw.Runs", ()),
        (("Sum/0", "Runs", "__half"), "Sum.Runs", ("float16",)),
        (("All/Sum/uint8", "Runs", "mine::Byte"), "Sum.Runs", ("uint8",)),
    ],
)
def test_source_and_dtypes(listed, source, dtypes):
    test = Listed(*listed, "a.cc")
    assert (test.source, test.dtypes) == (source, dtypes)


def test_every_dtype_that_holds_values_is_found_in_a_name():
    names = {dtype_name(each) for each in vars(torch).values() if isinstance(each, torch.dtype)}
    names = sorted(name for name in names if not name.startswith("bits"))
    assert [Listed("A", f"Runs/big_{name}_t", "", "a.cc").dtypes for name in names] == [(name,) for name in names]


TESTS = [Listed("All/A", "One/0", "", "a.cc"), Listed("All/A", "Two/0", "", "a.cc"), Listed("B", "One", "", "a.cc")]


def test_marks_cover_a_suite_or_a_test():
    marks = [Mark("A", "requires", "SM >= 80"), Mark("A . Two", "requires", "cudnn"), Mark("B.One", "only_on", "CPU")]
    cases = [each.case for each in entries(TESTS, marks, "cuda")]
    assert [list(map(str, case.requirements)) for case in cases] == [["sm>=80"], ["sm>=80", "cudnn"], []]
    assert cases[2].skip_reason() == "runs only on cpu"
    assert [each.case.skip_reason() for each in entries(TESTS, marks, "cpu")] == [None] * 3


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        (("A.Three", "slow", ""), "DEVTEST_SLOW: 'A.Three'.*A.Two"),
        (("A", "requires", "cudn"), r"DEVTEST_REQUIRES\(A\).*cudnn"),
        (("A", "only_on", "cdua"), r"DEVTEST_ONLY_ON\(A\).*cuda"),
    ],
)
def test_a_bad_mark_is_an_error(mark, message):
    with pytest.raises(UsageError, match=message):
        entries(TESTS, [Mark(*mark)], "cpu")


def test_filters_in_either_language():
    assert filters_from(["A.*:B.*-A.One:B.Two", "-C", "=A::One"]) == (
        *("==A.*", "==B.*", "-==A.One", "-==B.Two", "-C", "=A::One"),
    )


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("-Math.Add", "Math.AddLarge FastMath.Add Gemm.conv_like"),
        ("Math.*", "Math.Add Math.AddLarge"),
        ("-*conv*", "Math.Add Math.AddLarge FastMath.Add"),
        ("*.Add:Gemm.*-Fast*", "Math.Add Gemm.conv_like"),
    ],
)
def test_googletests_patterns_match_whole_names(pattern, expected):
    names = ["Math.Add", "Math.AddLarge", "FastMath.Add", "Gemm.conv_like"]
    found = entries([Listed(*name.split("."), "", "ops/conv_test.cc") for name in names], [], "cpu")
    for filters in (filters_from([pattern]), filters_from([], pattern)):
        chosen = selection.of(Settings(filters=filters))
        assert [str(each.id) for each in found if plan.is_selected(chosen, each)] == expected.split()
