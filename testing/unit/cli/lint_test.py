"""The command and its functions: which files they read, and what they print."""

import os
import subprocess
import sys

import pytest

from devtest import cli
from devtest.cli.lint import check_code_for_cuda_kernel_launches, check_cuda_kernel_launches
from testing.unit.cli.launches.shorthand import LAUNCH, expand


def lint(*words):
    with pytest.raises(SystemExit) as stop:
        cli.main(["lint", *map(str, words)])
    return stop.value.code


def test_the_command_names_file_line_and_cause(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.cu").write_text(expand("@L @C\n  @L\n  cudaGetLastError();\n@L // NOLINT(launch-check)\n"))
    (tmp_path / "src/b.H").write_text(expand('@L f("NOLINT(launch-check)");'))
    assert lint(".", "src/a.cu") == 1
    assert capsys.readouterr().out.splitlines()[:-1] == [
        "src/a.cu:2: the result of cudaGetLastError after this kernel launch is not used",
        f"    {LAUNCH}",
        "src/b.H:1: no error check follows this kernel launch",
        f'    {LAUNCH} f("NOLINT(launch-check)");',
        "Kernel launches: 4, unchecked: 2, waived: 1. Files read: 2.",
    ]


@pytest.mark.parametrize(
    ("after", "flags", "exit_code"),
    [
        ("my::verify();", [], 1),
        ("my::verify();", ["--check", "other, my::verify()"], 0),
        ("POST_KERNEL_CHECK;", ["--check=POST_*"], 0),
        ("@C", ["--check=other"], 0),
        ("ok(hipGetLastError());", ["--getter=hipGetLastError"], 0),
        ("hipGetLastError();", ["--getter=hipGetLastError"], 1),
        ("other();", ["--check=*"], 2),
        ("other();", ["--check=a-b"], 2),
    ],
)
def test_more_names(tmp_path, after, flags, exit_code):
    (tmp_path / "a.cu").write_text(expand(f"@L {after}"))
    assert lint(tmp_path, *flags) == exit_code


def test_paths_with_nothing_to_check_are_errors(tmp_path, capsys):
    for name in ("good/a.cu", "plain/a.cc", "plain/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("int a;")
    good = tmp_path / "good"
    assert lint(good, tmp_path / "plain/a.cc") == 0
    for words, cause in [
        ([tmp_path / "absent"], "No such file"),
        ([""], "No such file"),
        ([tmp_path / "plain"], "holds no CUDA source"),
        ([tmp_path / "plain/notes.txt"], "holds no CUDA source"),
        (["--exclude=*.cu"], "holds no CUDA source"),
        (["--require_launches"], "no kernel launch"),
    ]:
        assert lint(good, *words) == 2
        assert cause in capsys.readouterr().err
    with pytest.raises(ValueError, match="no file is left"):
        check_cuda_kernel_launches([])


def test_what_a_search_follows_and_leaves_out(tmp_path, capsys):
    for name in (
        "ws/a.cu",
        "ws/.venv/b.cu",
        "ws/third_party/c.cu",
        "out/d.cu",
        "linked/e.cu",
        os.fsdecode(b"ws/\xff.cu"),
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(LAUNCH)
    for name, destination in {"bazel-out": "out", "more": "linked", "loop": "ws"}.items():
        (tmp_path / "ws" / name).symlink_to(tmp_path / destination)
    assert lint(tmp_path / "ws", "--exclude=third_party/") == 1
    reported = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines() if ".cu:" in line]
    assert [os.path.relpath(each, tmp_path) for each in reported] == ["ws/a.cu", "ws/more/e.cu", "ws/\\udcff.cu"]


@pytest.mark.parametrize("name", ["a.cu.in", "a.CUH.jinja", "a.h.tpl", "a.cuinc"])
def test_templates_of_sources_are_read(tmp_path, name):
    (tmp_path / name).write_text("k<@TYPE@, {{ n }}><<<g, b>>>(${x}); other();")
    assert lint(tmp_path) == 1
    (tmp_path / name).write_text(expand("k<@TYPE@, {{ n }}><<<g, b>>>(${x}); @C"))
    assert lint(tmp_path, "--require_launches") == 0


def test_other_files_with_launches_are_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {"a.cu": "", "inline.py": f'''SOURCE = """\n{LAUNCH}\n"""''', "a.sh": "cat <<<x", "a.o": f"\0{LAUNCH}"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert lint(".") == 0
    assert capsys.readouterr().out.splitlines()[:-1] == [
        "inline.py: not read, although it seems to hold a launch: name it to check it"
    ]
    assert lint(".", "inline.py") == 1
    assert capsys.readouterr().out.startswith("inline.py:2: no error check")


def test_the_functions_count_and_print_to_stderr(tmp_path, monkeypatch, capsys):
    code = expand("@L\n@L @C\n@L mine();")
    assert check_code_for_cuda_kernel_launches(code) == 2
    assert check_code_for_cuda_kernel_launches(code=code, filename="f.cu", checks="mine") == 1
    assert capsys.readouterr().err.splitlines()[-2].startswith("f.cu:1: ")
    (tmp_path / "a.cuh").write_text(code)
    monkeypatch.chdir(tmp_path)
    assert [check_cuda_kernel_launches(*paths) for paths in ([], [tmp_path], [["a.cuh", "."]])] == [2, 2, 2]


def test_it_loads_no_torch():
    program = (
        f"import sys, devtest.cli.lint as l; l.check_code_for_cuda_kernel_launches({LAUNCH!r}); print(*sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    loaded = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    ).stdout.split()
    assert "tree_sitter" in loaded
    assert "torch" not in loaded
