"""`devtest bundle` with real Bazel, on the targets in bundled/."""

import json
import shutil
import sys
import uuid
import zipfile
from pathlib import Path

import pytest

from testing.e2e import processes

PACKAGE = "testing/e2e/bundled"
NAMES = ["cudart_test", "device_test", "linked_test", "no_lapack_test", "protocol_test"]
SECRET = str(uuid.uuid4())
BAZEL = processes.ROOT / "tools/bazel"
BUILT = processes.ROOT / "bazel-bin" / PACKAGE


def label(name):
    return f"//{PACKAGE}:{name}"


def pack(*words):
    command = [sys.executable, "-m", "devtest", "bundle", *words]
    return processes.run(command, processes.ROOT, INHERITED=SECRET, TOKEN=SECRET)


def printed_json(log):
    return json.loads(log.read_text().splitlines()[-1])


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("packed") / "tests.pyz"
    result = pack(*map(label, NAMES), "--config=cuda", "-o", path)
    assert result.returncode == 0, result.stdout
    return path


@pytest.fixture(scope="module")
def cudart(bundle):
    """The builder's copy."""
    listing = processes.run(["ldd", BUILT / "cudart_test"], processes.ROOT).stdout
    return Path(next(line.split()[2] for line in listing.splitlines() if "libcudart" in line))


@pytest.fixture
def there(bundle, tmp_path):
    """Runs a copy in another place, where the checkout is not importable."""
    folder = tmp_path / "it's there"
    (folder / "tmp").mkdir(parents=True)
    shutil.copy(bundle, folder)

    def run(*words, **variables):
        variables = {"PYTHONPATH": "", "TMPDIR": folder / "tmp", "CUDA_VISIBLE_DEVICES": "", **variables}
        result = processes.run([sys.executable, bundle.name, *words], folder, **variables)
        return result, folder / "tests-testlogs"

    return run


def test_it_is_small_and_holds_nothing_of_the_builder(bundle, cudart):
    assert bundle.stat().st_size < 2 << 20
    output_base = (processes.ROOT / "bazel-out").resolve().parents[2]
    with zipfile.ZipFile(bundle) as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
        targets = {each["label"]: each for each in json.loads(archive.read("bundle.json"))["targets"]}
    for private in (SECRET, output_base, sys.prefix + "/bin/python", cudart.parent):
        assert str(private).encode() not in everything
    assert not [
        path for each in targets.values() for path in each["files"] if "libcudart" in path or "fingerprint.json" in path
    ]
    assert "_devtest_libraries/libgomp.so.1" in targets[label("linked_test")]["files"]


def test_device_targets_pass_fail_and_skip_as_under_bazel(there):
    result, logs = there(label("device_test"), label("no_lapack_test"), label("linked_test"))
    assert result.returncode == 3, result.stdout
    summary = {
        words[0]: words[1] for line in result.stdout.splitlines() if line.startswith("//") and (words := line.split())
    }
    assert summary == {
        label("device_test_cpu"): "PASSED",
        label("device_test_cuda"): "FAILED",
        label("linked_test"): "PASSED",
        # Bazel skips it on the builder too, yet it was packed: only the other machine may decide.
        label("no_lapack_test_cpu"): "SKIPPED",
    }
    assert "requires not lapack, found lapack" in result.stdout
    assert "--test_tag_filters=-gpu" in (logs / PACKAGE / "device_test_cuda/test.log").read_text()
    cases = processes.outcomes(*(logs / PACKAGE).glob("device_test_cpu/shard_?_of_2/test.xml"))
    assert cases == {"test_of_ones_cpu_float32": "passed", "test_of_ones_cpu_int64": "passed"}
    report = processes.run([sys.executable, "-m", "devtest", "report", logs], logs)
    assert report.returncode == 1
    assert "device_test_cuda" in report.stdout


def test_a_cuda_program_loads_the_library_of_that_pythons_wheels(there, cudart, tmp_path):
    library = tmp_path / "site/nvidia/cu13/lib" / cudart.name
    library.parent.mkdir(parents=True)
    library.symlink_to(cudart)
    result, _ = there(
        label("cudart_test"), "--test_env=LD_DEBUG=libs", "--test_output=all", PYTHONPATH=tmp_path / "site"
    )
    assert result.returncode == 0, result.stdout
    assert f"calling init: {library}" in result.stdout


def test_a_test_is_told_what_bazel_tells_it(there):
    flags = [
        "--test_arg=last",
        "--test_filter=some",
        "--test_timeout=100",
        "--test_env=FROM_RULE=no",
        "--test_env=INHERITED=no",
        "--test_env=A=1",
    ]
    by_bazel = processes.run(
        [BAZEL, "test", label("protocol_test"), "--config=cuda", *flags], processes.ROOT, INHERITED="here"
    )
    assert by_bazel.returncode == 0, by_bazel.stdout
    result, logs = there(label("protocol_test"), *flags, INHERITED="here")
    assert result.returncode == 0, result.stdout
    folders = [root / PACKAGE / "protocol_test" for root in (processes.ROOT / "bazel-testlogs", logs)]
    theirs, ours = (printed_json(folder / "test.log") for folder in folders)

    assert ours["args"] == theirs["args"] == ["two words", f"{PACKAGE}/tool", "last"]
    assert ours["tool"] == f"hello from {sys.prefix}"
    assert ours["cwd"] == f"{ours['env']['TEST_SRCDIR']}/devtest"
    shells_own = ("_", "BASH_FUNC", "EXPERIMENTAL", "LC_CTYPE", "OLDPWD", "SHLVL", "USER")
    for name, value in theirs["env"].items():
        if not name.startswith(shells_own):
            assert name in ours["env"]
            assert ours["env"][name] == value or value.startswith(("/", ".:")), name
    assert "bazel-out" not in json.dumps(ours)
    for folder in folders:
        assert (folder / "test.warnings").read_text() == "a warning\n"
        assert zipfile.ZipFile(folder / "test.outputs/outputs.zip").read("note.txt") == b"kept"


def test_gpu_targets_without_the_config_are_no_bundle(tmp_path):
    result = pack(label("device_test"), "--test_tag_filters=gpu", "-o", tmp_path / "a.pyz")
    assert result.returncode == 2
    assert "Bazel skipped all 1 tests. The gpu targets need --config=cuda." in result.stdout
    assert not list(tmp_path.iterdir())
