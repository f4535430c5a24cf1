"""What goes into a bundle, and what is chosen to run from it."""

import json
import zipapp
from fractions import Fraction
from pathlib import Path

import pytest

from devtest import cli
from devtest.cli.bundling import archive, contents, libraries
from devtest.cli.bundling.built_target import BuiltTarget, built_from, read_runfiles_manifest
from devtest.cli.bundling.manifest import Target
from devtest.cli.bundling.runtime import schedule, selection
from devtest.hardware.profile import Profile
from devtest.result_files import ResultFile
from devtest.settings import UsageError

T4 = Profile({"gpus": 2, "sm": 75, "magma": False, "lapack": True})
NO_GPU = Profile({"gpus": 0, "lapack": False}, details={"cuda_problem": "there is none"})


def device_test(label="//a:t", device="cuda", requires=(), tags=(), **fields):
    described = {"device": device, "devices": [device], "requires": requires, **fields}
    return Target(label, [device, *requires, *tags], "ws/t", env={"DEVTEST_TARGET": json.dumps(described)})


TARGETS = [
    device_test("//a:nn_cpu", "cpu"),
    device_test("//a:nn_cuda", tags=["gpu"]),
    device_test("//a:nn_cuda_magma", requires=["magma", "cudnn>=7000"], tags=["gpu"]),
    Target("//a/b:b", [], "ws/b"),
    Target("//ab:nn_extra", ["extra"], "ws/c"),
]


@pytest.mark.parametrize(
    ("patterns", "tags", "expected"),
    [
        ([], "", "nn_cpu nn_cuda nn_cuda_magma b nn_extra"),
        (["//..."], "-gpu", "nn_cpu b nn_extra"),
        (["//a/..."], "", "nn_cpu nn_cuda nn_cuda_magma b"),
        (["a:all"], "", "nn_cpu nn_cuda nn_cuda_magma"),
        (["//a:nn"], "", "nn_cpu nn_cuda nn_cuda_magma"),
        (["//a:nn_cuda"], "", "nn_cuda"),
        (["//a/b"], "", "b"),
        (["-//a/...", "//a:nn_cpu"], "", "nn_cpu nn_extra"),
        ([], "gpu, -cudnn>=7000", "nn_cuda"),
        ([], "cpu,+extra", "nn_cpu nn_extra"),
    ],
)
def test_patterns_and_tag_filters(patterns, tags, expected):
    assert [each.label.partition(":")[2] for each in selection.select(TARGETS, patterns, tags)] == expected.split()


@pytest.mark.parametrize("pattern", ["//a:n", "//ab:nn", "//c/...", ""])
def test_a_pattern_that_matches_nothing_is_an_error(pattern):
    with pytest.raises(UsageError, match="--list"):
        selection.select(TARGETS, [pattern], "")


@pytest.mark.parametrize(
    ("target", "machine", "reason"),
    [
        (device_test(requires=["sm>=70", "gpus>=2"]), T4, None),
        (device_test(requires=["sm>=80"]), T4, "requires sm>=80, found sm==75"),
        (device_test(split="magma"), T4, "requires magma, found no magma"),
        (device_test(requires=["gpus>=4"]), T4, "requires gpus>=4, found gpus==2"),
        (device_test(device="cpu", requires=["lapack"]), NO_GPU, "requires lapack, found no lapack"),
        # These must run, and fail.
        (device_test(requires=["magma"]), NO_GPU, None),
        (device_test(device="cpu", requires=["gpus>=2"]), NO_GPU, None),
    ],
)
def test_what_is_skipped(target, machine, reason):
    assert selection.skip_reason(target, machine) == reason


@pytest.mark.parametrize(
    ("target", "jobs", "gpus"),
    [
        (device_test(device="cpu"), 1, 0),
        (device_test(device="cpu", tags=["cpu:4"]), 4, 0),
        (device_test(device="cpu", tags=["resources:cpu:99"]), 16, 0),
        (device_test(), 1, 1),
        (device_test(requires=["gpus>=2"]), 1, 2),
        (device_test(requires=["gpu_memory>=8GB"]), 1, 4),
        (device_test(requires=["gpus>=3"], exclusive=True), 1, 8),
    ],
)
def test_shares_of_sixteen_jobs_and_eight_slots(target, jobs, gpus):
    assert schedule.share_of(target, 16, 4, T4) == (Fraction(jobs, 16), Fraction(gpus, 8))


def test_what_is_packed_and_what_the_other_machine_provides(tmp_path):
    kept = ["ws/a.py", "ws/libcudnn_conv.so", "pure/site-packages/six.py", "ws/bazel-out/libnccl.so", "ws/folder/in/a"]
    left_out = [
        "ws/_solib/libcublasLt.so.13",
        "ws/_solib/libtorch_cpu.so",
        "pip_torch/site-packages/torch/__init__.py",
        "pip_torch/site-packages/torch/lib/libgomp.so.1",
        "ws/external/pip_torch/site-packages/torch/__init__.py",
        "python_3_11/bin/python3",
        "python_3_11/lib/os.py",
        "devtest~~devtest~devtest_hardware/fingerprint.json",
    ]
    for path in kept + left_out:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(path)
    sources = {path: tmp_path / path for path in [*kept[:-1], "ws/folder", *left_out]} | {"ws/__init__.py": None}
    chosen = contents.choose(BuiltTarget(Target("//:t", [], "ws/t", "ws"), tmp_path, sources))
    assert set(chosen.sources) == {*kept, "ws/__init__.py"}
    assert chosen.left_out == {"libcublasLt.so.13", "libtorch_cpu.so", "pip_torch", "python_3_11"}


@pytest.mark.parametrize("name", ["libcudnn_engines_precompiled.so.9", "libcuda.so.1", "libstdc++.so.6", "libc10.so"])
def test_provided_libraries(name):
    assert libraries.is_provided(name)
    assert not libraries.is_provided(name.replace("lib", "libmy"))


def test_runfiles_manifests_with_odd_names():
    text = "ws/a /in a/folder\nws/__init__.py \n ws/b\\sc\\bs\\n /d e\\bs\n"
    expected = {"ws/a": Path("/in a/folder"), "ws/__init__.py": None, "ws/b c\\s\n": Path("/d e\\s")}
    assert dict(read_runfiles_manifest(text)) == expected


def test_each_copy_of_bazels_launcher_is_replaced(tmp_path):
    (tmp_path / "t.runfiles_manifest").write_text("other/tool /a\nws/external/other/tool /a\nother/tool.py /b\n")
    launcher = {"path": "other/tool", "main": "other/tool.py", "imports": [], "generated": ["other/tool"]}
    described = {"label": "@@//:t", "tags": ["resources:devtest_gpus:0.25"], "executable": "ws/t", "workspace": "ws"}
    described |= {"runfiles": "t.runfiles", "launchers": [launcher]}
    with pytest.raises(UsageError, match="--run_under"):
        built_from(described, ["test-setup.sh", "valgrind", "t"], tmp_path)
    built = built_from(described, ["test-setup.sh", "t", "word"], tmp_path)
    assert (built.target.label, built.target.tags, built.target.args) == ("//:t", [], ["word"])
    assert [each.path for each in built.target.launchers] == ["other/tool", "ws/external/other/tool"]
    assert list(built.sources) == ["other/tool.py"]


def test_another_python_archive_is_not_replaced(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text("print('devtest/')")
    zipapp.create_archive(tmp_path / "app", interpreter="/usr/bin/env python3")
    with pytest.raises(UsageError, match="is not a bundle"):
        ResultFile(tmp_path / "app.pyz", archive.KIND, "-o")


def test_the_same_tests_give_the_same_bytes_and_share_their_files(tmp_path):
    (tmp_path / "data").write_text("data")
    tests = [(Target(f"//:{name}", [], "ws/t", "ws"), {f"ws/{name}": tmp_path / "data"}) for name in "ab"]
    assert len(archive.write(ResultFile(tmp_path / "1.pyz", archive.KIND, "-o"), tests)) == 1
    archive.write(ResultFile(tmp_path / "2.pyz", archive.KIND, "-o"), tests[::-1])
    assert (tmp_path / "1.pyz").read_bytes() == (tmp_path / "2.pyz").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "notes.txt"], "is not a bundle"),
        (["-o", "."], "it is a folder"),
        (["-o", "-"], "not a regular file"),
        (["-o", "a.pyz", "--bazel_flag=--test_env=TOKEN=1"], "give it to the bundle when you run it"),
        (["-o", "a.pyz", "--bazel=./absent"], "cannot run ./absent"),
        (["-o", "a.pyz", "--bazel=false"], "Bazel failed"),
    ],
)
def test_packing_refuses(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    with pytest.raises(SystemExit) as stop:
        cli.main(["bundle", "//...", *words])
    assert stop.value.code
    assert message in capsys.readouterr().err
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"notes.txt": "mine"}
