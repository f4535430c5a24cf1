"""tools/reference, on a small package of its own."""

from testing.e2e import processes

FILES = {
    "devtest/__init__.py": "",
    "devtest/__init__.pyi": "from devtest.checker import Box as Box, bare as bare, partial as partial",
    "devtest/checker.py": '''
        def bare(): ...

        def partial(listed, quoted, forgotten):
            """Uses `quoted`.

            Args:
                listed: Said here.
                renamed: Is gone.
            """

        class Box:
            """Holds things."""

            def __init__(self, size): ...
            def open(self): ...
            def _own(self): ...
            def internal(self, x):
                """:meta private:"""
    ''',
    "tools/defs.bzl": 'load("//tools/private:a.bzl", _macro = "macro")\nmacro = _macro',
    "tools/private/a.bzl": 'def macro(name, srcs):\n    """Builds `srcs`."""',
    "tools/workspace.bzl": "",
    "docs/reference.md": "old",
}


def test_it_names_every_gap_and_a_page_that_is_out_of_date(tmp_path):
    processes.write(tmp_path, FILES)
    gaps = [
        "devtest/checker.py:11: Box leaves out size",
        "devtest/checker.py:15: Box.open has no docstring",
        "devtest/checker.py:1: bare has no docstring",
        "devtest/checker.py:3: partial leaves out forgotten",
        "devtest/checker.py:3: partial has no argument renamed",
        "tools/private/a.bzl:1: macro leaves out name",
    ]
    command = [processes.ROOT / "tools/reference", "--root", tmp_path]
    checked = processes.run([*command, "--check"], tmp_path)
    assert checked.returncode == 1
    assert checked.stdout.splitlines()[-7:] == [*gaps, "docs/reference.md is out of date: run tools/reference"]
    assert processes.run(command, tmp_path).stdout.splitlines() == gaps
    page = (tmp_path / "docs/reference.md").read_text()
    assert all(each in page for each in ("Said here.", "#### `Box.open`", "macro(name, srcs)"))
    assert "internal" not in page
