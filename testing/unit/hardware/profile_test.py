import json
from pathlib import Path

import pytest

from devtest import Backend, UsageError, cli, register_backend
from devtest.hardware import driver, profile
from devtest.hardware.driver import Driver, Gpu

H100 = Path(__file__).parents[2] / "profiles" / "h100.json"
GPUS = (Gpu("GPU-aa11", "H100"), Gpu("GPU-ab22", "H100"))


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


@pytest.mark.parametrize(
    ("torch_cuda", "found", "visible", "reason"),
    [
        (None, Driver("580", (13, 0), GPUS), None, "built without CUDA"),
        ("13.0", "Driver Not Loaded", None, "no NVIDIA driver answers (NVML: Driver Not Loaded)"),
        ("13.0", Driver("580", (13, 0), ()), None, "finds no GPU"),
        ("13.0", Driver("550", (12, 4), GPUS), None, "runs CUDA up to 12.4, but torch needs 13.0"),
        ("13.0", Driver("580", (13, 0), GPUS), "", "CUDA_VISIBLE_DEVICES='' selects no GPU"),
        ("12.8", Driver("550", (12, 4), GPUS), None, "CUDA does not start"),
    ],
)
def test_why_no_gpu_is_usable(torch_cuda, found, visible, reason):
    assert reason in driver.explain_no_gpu("2.13", torch_cuda, found, visible)
    assert ";" not in driver.explain_no_gpu("2.13", torch_cuda, found, visible)


@pytest.mark.parametrize(
    ("variable", "words"),
    [
        (None, ["GPU-aa11", "GPU-ab22"]),
        ("", []),
        ("1, 0", ["1", "0"]),
        ("1,7,0", ["1"]),
        ("GPU-ab", ["GPU-ab"]),
        ("GPU-a", []),
        ("-1", []),
    ],
)
def test_visible_gpus_follow_cudas_rules(variable, words):
    assert [each.word for each in driver.visible(GPUS, variable)] == words


@pytest.mark.parametrize(("asked", "code", "line"), [("sm>=80", 0, "yes sm==90"), ("gpus>=4", 1, "no gpus==2")])
def test_doctor_answers_for_a_requirement(capsys, asked, code, line):
    with pytest.raises(SystemExit) as exit:
        cli.main(["doctor", "--profile", str(H100), asked])
    assert exit.value.code == code
    assert f"{asked} {line}" in " ".join(capsys.readouterr().out.split())


def test_doctor_says_why_there_is_no_gpu(capsys, no_gpu):
    with pytest.raises(SystemExit):
        cli.main(["doctor"])
    assert "cuda is not usable there is none" in " ".join(capsys.readouterr().out.split())
