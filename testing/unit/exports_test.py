import subprocess
import sys

import devtest


def test_every_public_name_loads():
    assert [name for name in devtest.__all__ if not hasattr(devtest, name)] == []


def test_the_command_line_and_the_plugin_start_without_torch():
    code = "import devtest.cli.doctor, devtest.runner.pytest_plugin, devtest.runner.main; print('torch' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:0] = {sys.path}; {code}"], capture_output=True
    )
    assert result.stdout == b"False\n", result.stderr
