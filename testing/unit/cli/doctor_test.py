from pathlib import Path

import pytest

from devtest import cli

TWO_GPUS = Path(__file__).parents[2] / "profiles" / "two_gpus.json"


@pytest.mark.parametrize(("asked", "code", "line"), [("sm>=80", 0, "yes sm==90"), ("gpus>=4", 1, "no gpus==2")])
def test_doctor_answers_for_a_requirement(capsys, asked, code, line):
    with pytest.raises(SystemExit) as exit:
        cli.main(["doctor", "--profile", str(TWO_GPUS), asked])
    assert exit.value.code == code
    assert f"{asked} {line}" in " ".join(capsys.readouterr().out.split())


def test_doctor_says_why_there_is_no_gpu(capsys, no_gpu):
    with pytest.raises(SystemExit):
        cli.main(["doctor"])
    assert "cuda is not usable there is none" in " ".join(capsys.readouterr().out.split())
