"""`devtest watch` reruns at each save, and is never stale."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from testing.e2e import processes
from testing.e2e.runner.crash_test import is_alive

TEST = """
    import os
    from devtest import TestCase, run_tests
    import helper, installed
    class TestA(TestCase):
        def test_a(self): print("pid", os.getpid(), installed.SAYS, open("data.txt").read())
        def test_b(self): self.assertEqual(helper.VALUE, 1)
    if __name__ == "__main__":
        run_tests()
"""


@pytest.fixture
def watch(tmp_path):
    """Gives a function that saves files, and returns the output of the run that follows."""
    site = tmp_path / f"user/lib/python3.{sys.version_info.minor}/site-packages"
    installed = "import os\nSAYS = os.environ.get('MODE', 'old')"
    processes.write(tmp_path, {"a_test.py": TEST, "helper.py": "VALUE = 1", "data.txt": "one"})
    processes.write(site, {"installed.py": installed})
    variables = {"PYTHONUSERBASE": tmp_path / "user", "PYTHONDONTWRITEBYTECODE": ""}
    environ = processes.environment(PYTHONPATH=f"{processes.ROOT}:{site}", **variables)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    command = [sys.executable, "-m", "devtest", "watch", "a_test.py", "--test_random_seed=5"]
    with subprocess.Popen(command, cwd=tmp_path, env=environ, preexec_fn=processes.heed_ctrl_c, **options) as process:

        def read_until(text):
            lines = []
            while text not in (line := process.stdout.readline()):
                assert line, "".join(lines)
                lines.append(line)
            return "".join(lines).rpartition("has changed")[2]

        def save(files, until="waiting for a change"):
            for name, text in files.items():
                path = site / name if name == "installed.py" else tmp_path / name
                was = path.stat() if path.exists() else None
                processes.write(path.parent, {name: text})
                if was:
                    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
            return read_until(until)

        save.process = process
        signal.signal(signal.SIGALRM, lambda *_: process.kill())
        signal.alarm(300)
        yield save
        signal.alarm(0)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_each_save_gives_the_verdict_of_a_fresh_run(watch):
    first = watch({})
    assert "seed: 5" in first and "2 passed" in first and "old one" in first
    assert "1 failed" in watch({"helper.py": "VALUE = 2"})
    failed_first = watch({"data.txt": "two"})
    assert "old two" in failed_first and failed_first.index("TestA.test_b") < failed_first.index("TestA.test_a")
    assert "SyntaxError" in watch({"helper.py": "VALUE = ("})
    assert "No module named 'new'" in watch({"helper.py": "from new import VALUE"})
    assert "2 passed" in watch({"new.py": "VALUE = 1"})
    assert "early two" in watch({"helper.py": "import os\nos.environ['MODE'] = 'early'\nVALUE = 1"})
    assert "new two" in watch({"installed.py": "SAYS = 'new'"})


def test_a_save_replaces_a_run_that_hangs_and_ctrl_c_leaves_nothing(watch):
    watch({})
    hanging = "import os, time\nprint(os.getpid(), 'is stuck\\nnow', flush=True)\ntime.sleep(600)"
    stuck = int(watch({"helper.py": hanging}, until="now").split()[-3])
    assert "2 passed" in watch({"helper.py": "VALUE = 1"}) and not is_alive(stuck)
    stuck = int(watch({"helper.py": hanging}, until="now").split()[-3])
    os.killpg(watch.process.pid, signal.SIGINT)
    assert "Traceback" not in watch.process.stdout.read() and watch.process.wait() == 130 and not is_alive(stuck)


def test_it_follows_an_isolated_case_a_removed_import_and_a_removed_file(watch, tmp_path):
    watch({})
    isolated = TEST.replace("def test_b(self):", "@isolated\n        def test_b(self): import lazy;")
    isolated = isolated.replace("import TestCase,", "import TestCase, isolated,")
    watch({"helper.py": "import wsgiref.util\nVALUE = 1"})
    watch({"lazy.py": ""})
    assert "2 passed" in watch({"a_test.py": isolated})
    assert "1 failed" in watch({"lazy.py": "assert 0"})
    assert "no attribute 'util'" in watch({"helper.py": "import wsgiref\nVALUE = wsgiref.util"})
    (tmp_path / "helper.py").unlink()
    assert "No module named 'helper'" in watch({})
