import json
from pathlib import Path

import pytest

from devtest import Backend, UsageError, register_backend
from devtest.hardware import profile

H100 = Path(__file__).parents[2] / "profiles" / "h100.json"


def test_a_version_1_profile_opens_whole():
    assert json.loads(profile.load(H100).to_json()) == json.loads(H100.read_text())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "p.json").write_text(H100.read_text().replace('"sm"', '"SM"'), encoding=encoding, newline="\r\n")
    assert profile.load(tmp_path / "p.json") == profile.load(H100)


def test_a_profile_whose_numbers_were_rewritten(tmp_path):
    (tmp_path / "p.json").write_text(
        '{"version": "1", "facts": {"gpus": 2.0, "sm": 9.0, "cuda": 13.0, "cudnn": 91900.0}}'
    )
    assert profile.load(tmp_path / "p.json").facts == {"gpus": 2, "sm": "9.0", "cuda": "13.0", "cudnn": 91900}


def test_this_machine_survives_being_stored(tmp_path, pretend_gpu):
    @register_backend
    class Npu(Backend):
        name = "npu"
        requirements = {"npu_cores": "count"}  # noqa: RUF012

        def facts(self):
            return {"npu_cores": 8}

    pretend_gpu(sm=86)
    (tmp_path / "p.json").write_text(profile.of_this_machine().to_json())
    stored = profile.load(tmp_path / "p.json")
    assert (stored.facts["sm"], stored.facts["npu_cores"], stored.devices) == (86, 8, ["npu"])
    assert stored.terms()["npu_cores"].about == "npu"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "Expecting value"),
        ("[]", 'no "facts"'),
        ("[" * 100_000, "recursion"),
        (" " * 2**21, "over 1048576 bytes"),
        ('{"version": 2, "facts": {}}', "version is 2"),
        ('{"version": 1, "facts": {"magam": true}}', "Did you mean 'magma'"),
        ('{"version": 1, "facts": {"magma": "no"}}', "magma: 'no' is neither true nor false"),
        ('{"version": 1, "facts": {"gpus": true}}', "gpus: 'true' is not an amount"),
        ('{"version": 1, "facts": {"gpu_memory": 16}}', "needs a unit"),
        ('{"version": 1, "facts": {"cudnn": 9.10}}', "in quotes"),
        ('{"version": 1, "facts": {}, "requirements": {"x": {"kind": "y", "about": "all"}}}', "unknown kind"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_profile_names_the_cause(tmp_path, text, error):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(UsageError, match=f"p.json is no hardware profile: .*{error}"):
        profile.load(tmp_path / "p.json")
