import re
import runpy
from pathlib import Path

import pytest

from devtest import UsageError
from devtest.hardware import registry
from devtest.hardware.registry import parse

TABLE = runpy.run_path(str(Path(__file__).with_name("requirement_cases.bzl")))


@pytest.mark.parametrize(("typed", "spelling"), TABLE["SPELLINGS"])
def test_spelling(typed, spelling):
    assert str(parse(typed)) == spelling
    assert parse(spelling) == parse(typed)


@pytest.mark.parametrize(("typed", "error"), TABLE["REFUSALS"])
def test_refusal(typed, error):
    with pytest.raises(UsageError, match=re.escape(error)):
        parse(typed)


@pytest.mark.parametrize(("text", "found", "is_met"), TABLE["VERDICTS"])
def test_verdict(text, found, is_met):
    assert parse(text).holds_for(found) is is_met


@pytest.mark.parametrize(("first", "second", "implies"), TABLE["IMPLICATIONS"])
def test_implication(first, second, implies):
    assert parse(first).implies(parse(second)) is implies


@pytest.mark.parametrize(("text", "devices"), TABLE["BINDINGS"])
def test_binding(text, devices):
    assert [device for device in ("cpu", "cuda", "meta") if parse(text).binds(device)] == devices


def test_a_shortfall_says_what_was_needed_and_what_was_found(pretend_gpu):
    pretend_gpu(sm=75, magma=False)
    assert registry.shortfall([parse("sm>=70")]) is None
    assert registry.shortfall([parse("sm>=70"), parse("sm>=80")]) == "requires sm>=80, found sm==75"
    assert registry.shortfall([parse("magma")]) == "requires magma, found no magma"


def test_a_user_adds_a_word():
    registry.register_requirement("nccl", lambda: "2.21", kind="version", about="cuda")
    assert registry.shortfall([parse("NCCL >= 2.9")]) is None
    assert registry.shortfall([parse("nccl>=2.22")]).startswith("requires nccl>=2.22, found nccl==2.21")
    assert not parse("nccl").binds("cpu")


@pytest.mark.parametrize("options", [{"name": "Has Space"}, {"name": "gpu"}, {"kind": "float"}, {"about": "cdua"}])
def test_a_bad_word_is_refused(options):
    with pytest.raises(UsageError):
        registry.register_requirement(**{"name": "word", "probe": bool, **options})
