"""Python environments for the tests that need more, or other, packages than the pinned ones."""

import site
import sysconfig
import venv
from pathlib import Path

from testing.e2e import processes


def layered_venv(folder):
    """A venv that also sees this interpreter's packages, so that torch is never installed again."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "below.pth").write_text("".join(f"{each}\n" for each in site.getsitepackages()))
    return folder / "bin" / "python"


def cached(name, pins, installer, proof):
    """The folder in which bootstrap.sh keeps `tools/pins/PINS`, installed now if need be."""
    script = """
        source tools/private/bootstrap.sh
        folder=$(folder_for "$1" "$PINS/$2")
        provide "$folder" "$4" "$3" "$PINS/$2"
        echo "$folder"
    """
    result = processes.run(["bash", "-euc", script, "bash", name, pins, installer, proof], processes.ROOT)
    assert result.returncode == 0, result.stdout
    return Path(result.stdout.splitlines()[-1])


def keeping_compiled_files():
    """Lines of .bazelrc with which a scratch workspace does not compile torch's headers again on every run."""
    result = processes.run(["bash", "-euc", 'source tools/private/bootstrap.sh; echo "$CACHE"'], processes.ROOT)
    cache = f"{result.stdout.strip()}/compiled-by-tests"
    return f'build --disk_cache="{cache}" --remote_download_outputs=all\ntest --nocache_test_results\n'
