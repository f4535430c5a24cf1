import base64
import sys
from pathlib import Path

import pytest
import torch

from devtest import (
    Algorithm,
    Bug,
    Checker,
    CheckFailure,
    InOut,
    Input,
    Output,
    UsageError,
    Workspace,
    load_inputs,
    this_process,
)


def row_maximum(x, out, **_):
    out.copy_(x.amax(1).clamp_min(0))


CHECKER = Checker(row_maximum, lambda x, **_: x.amax(1))
ARGUMENTS = {"x": Input((3, 40)), "out": Output(3)}


def failure_of(checker=CHECKER, **arguments):
    with pytest.raises(CheckFailure) as caught:
        checker.check(**(arguments or ARGUMENTS))
    return caught.value


def test_nothing_is_saved_without_a_folder():
    assert failure_of().folder is None


def test_saved_inputs_fail_again(tmp_path, use_settings):
    use_settings(output_dir=tmp_path / "new folder")
    others = {"work": Workspace(7), "way": Algorithm("a", ["a", "b"]), "sizes": (1, [2.5]), "kind": torch.half}
    failure = failure_of(**ARGUMENTS, **others)
    assert failure.folder.parent == tmp_path / "new folder" and str(failure.folder) in str(failure)
    assert str(failure).startswith((failure.folder / "failure.txt").read_text())
    loaded = load_inputs(failure.folder)
    assert (loaded["x"].data < 0).all()
    assert (loaded["work"].shape, loaded["way"].name, loaded["sizes"], loaded["kind"]) == (
        (7,),
        "a",
        (1, [2.5]),
        torch.half,
    )
    assert failure_of(**loaded).kind is Bug.WRONG_RESULT
    assert Checker(lambda x, out, **_: out.copy_(x.amax(1)), lambda x, **_: x.amax(1)).check(**loaded).probes


def test_what_is_no_data_must_be_given_again(tmp_path):
    checker = Checker(lambda y, f: y.copy_(f(y) + 1), lambda y, f: f(y), output_dir=tmp_path)
    folder = failure_of(checker, y=InOut(5, layouts=["strided"]), f=torch.sin).folder
    with pytest.raises(UsageError, match=r"load_inputs\(path, f=...\)"):
        load_inputs(folder)
    loaded = load_inputs(folder / "inputs.pt", f=torch.cos)
    assert isinstance(loaded["y"], InOut) and loaded["y"].layouts == ("strided",) and loaded["f"] is torch.cos


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: torch.save({"format": "devtest checker inputs", "version": 3}, file), "version 3"),
        (lambda file: torch.save(torch.ones(1), file), "not saved by a failed check"),
        (lambda file: file.write_bytes(b"PK\3\4"), "damaged"),
    ],
)
def test_other_files_are_refused(tmp_path, write, message):
    write(tmp_path / "inputs.pt")
    with pytest.raises(UsageError, match=message):
        load_inputs(tmp_path)


@pytest.mark.parametrize("shape", [(8, 16), (700, 600)])
def test_the_picture_shows_where_the_errors_lie(tmp_path, shape):
    image = pytest.importorskip("PIL.Image")

    def op(x, out):
        out.copy_(x)[0, -1] = torch.nan

    folder = failure_of(Checker(op, lambda x: x, output_dir=tmp_path), x=Input(shape), out=Output(shape)).folder
    with image.open(folder / "errors.png") as file:
        picture = file.convert("RGB")
        assert picture.getpixel((picture.width - 1, 0)) == (215, 25, 28)
        assert picture.getpixel((0, 0)) == picture.getpixel((picture.width - 1, picture.height - 1)) == (245, 245, 245)


def test_trouble_with_saving_does_not_hide_the_bug(tmp_path, use_settings, monkeypatch):
    use_settings(output_dir=tmp_path)
    monkeypatch.setitem(sys.modules, "PIL", None)
    failure = failure_of()
    assert "no picture" in str(failure) and load_inputs(failure.folder)
    use_settings(output_dir=failure.folder / "inputs.pt")
    failure = failure_of()
    assert failure.kind is Bug.VALUE_RANGE and failure.folder is None and "saved:   nothing" in str(failure)


def test_inputs_of_version_1_open_whole():
    loaded = load_inputs(Path(__file__).with_name("inputs_v1.pt"))
    assert [type(loaded[name]) for name in ("x", "y", "out", "work")] == [Input, InOut, Output, Workspace]
    assert (loaded["x"].data.tolist(), loaded["y"].data.tolist()) == ([1, 2], [3, 4])
    assert (loaded["out"].shape, loaded["work"].shape, loaded["scale"]) == ((2,), (7,), 2.0)


def test_a_real_signature_is_saved_whole(tmp_path):
    def op(xs, table, *, out, options):
        out.copy_(torch.cat(xs)[table].clamp_min(0) * options["scale"] + options["bias"][0])

    def reference(xs, table, options):
        return torch.cat(xs)[table] * options["scale"] + options["bias"][0]

    checker = Checker(op, reference, output_dir=tmp_path)
    xs = [Input(3, overwritten_in="forward"), Input(4, defined=torch.arange(4) < 3)]
    options = {"scale": 2, "bias": (Input(6),)}
    failure = failure_of(checker, **{"*": (xs, torch.arange(6))}, out=Output(6), options=options)
    loaded = load_inputs(failure.folder)
    (first, second), table = loaded["*"]
    assert first.overwritten_in == "forward" and second.defined.tolist() == [True, True, True, False]
    assert table.tolist() == list(range(6)) and loaded["options"]["scale"] == 2
    assert str(failure_of(checker, **loaded)).splitlines()[1] == str(failure).splitlines()[1]


def test_the_parameters_of_a_module_are_saved(tmp_path):
    class Forgetful(torch.nn.LayerNorm):
        def forward(self, input):
            return torch.nn.functional.layer_norm(input, (7,), self.weight)

    checker = Checker(Forgetful(7).requires_grad_(False), torch.nn.LayerNorm(7), output_dir=tmp_path)
    failure = failure_of(checker, input=Input((5, 7)))
    again = failure_of(checker, **load_inputs(failure.folder))
    assert "bias varied" in str(failure) and "varied" not in str(again)
    assert str(again).splitlines()[1] == str(failure).splitlines()[1]


def test_a_running_case_gets_a_small_picture(monkeypatch):
    pytest.importorskip("PIL.Image")
    monkeypatch.setattr(this_process, "case", this_process.RunningCase("Test.test", "cpu"))
    noise = torch.rand(512, 512)
    failure_of(Checker(lambda x: x + noise, lambda x: x + 0, tolerance=0.99), x=Input((512, 512), low=0, high=0.001))
    kind, _, data = this_process.take_properties()["picture"].partition(",")
    assert kind == "data:image/png;base64" and len(data) <= 40_000 and base64.b64decode(data).startswith(b"\x89PNG")
