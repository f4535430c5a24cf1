"""The stages and the table of a GPU day, on a bundle of shell scripts."""

import json
import sys
import zipfile

import pytest

from devtest.cli.bundling import archive
from devtest.cli.bundling.manifest import Target
from devtest.result_files import ResultFile
from testing.e2e import processes
from testing.gpu_day import pack, run

MEASUREMENT = json.dumps(["copy [big]", "2.00x", "1 ms, peer 2 ms"])


@pytest.fixture
def packed(tmp_path):
    def make(**scripts):
        tests = []
        for name, (tags, script) in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            tests.append((Target(f"//a:{name}", tags, "ws/program", "ws"), {"ws/program": tmp_path / name}))
        archive.write(ResultFile(tmp_path / "tests.pyz", archive.KIND, "-o"), tests)
        pack.write(ResultFile(tmp_path / "day.pyz", archive.KIND, "-o"), tmp_path / "tests.pyz", "abc123")
        return tmp_path / "day.pyz"

    return make


def table_in(folder):
    lines = [line for line in (folder / "table.md").read_text().splitlines() if line.startswith("| ")]
    return [tuple(cell.strip() for cell in line.strip("|").split("|")) for line in lines[1:]]


def test_every_stage_runs_in_order_and_reaches_the_table(packed, tmp_path):
    note = f'echo "$0 $DEVTEST_SLOW$DEVTEST_SANITIZER" >>{tmp_path}/order; '
    day = packed(
        plain=([], 'test -z "$DEVTEST_SLOW"'),
        watched=(["sanitize"], note.replace("$0", "test") + 'test "$DEVTEST_SANITIZER" != racecheck'),
        timed=(["benchmark"], f"{note}echo '{MEASUREMENT}' >$TEST_UNDECLARED_OUTPUTS_DIR/measurements.jsonl"),
    )
    result = processes.run([sys.executable, day, "-o", "out"], tmp_path)
    assert result.returncode == 1 and "Commit abc123" in result.stdout, result.stdout
    assert [row[:3] for row in table_in(tmp_path / "out")] == [
        ("tests", "//a:plain", "PASSED"),
        ("tests", "//a:watched", "PASSED"),
        *((tool, "//a:watched", "FAILED" if tool == "racecheck" else "PASSED") for tool in run.TOOLS),
        ("slow", "//a:plain", "FAILED"),
        ("slow", "//a:watched", "PASSED"),
        ("benchmarks", "copy [big]", "2.00x"),
    ]
    assert [line.startswith("test ") for line in (tmp_path / "order").read_text().splitlines()] == [True] * 6 + [False]
    assert processes.run([sys.executable, day, "tests", "benchmarks"], tmp_path).returncode == 0


def test_a_stage_that_is_out_of_time_or_runs_nothing_is_not_green(packed, tmp_path):
    stages = {"long": run.Stage(5, {"long": []}), "empty": run.Stage(600, {"empty": ["//b:all"]})}
    with zipfile.ZipFile(packed(hangs=([], "sleep 600"))) as day:
        assert run.main(day, ["-o", str(tmp_path / "out")], stages) == 1
    long, empty = table_in(tmp_path / "out")
    assert long[0] == "long" and long[2] in ("INCOMPLETE", "FAILED")
    assert empty[2] == "FAILED" and "no target of this bundle matches" in empty[3]
