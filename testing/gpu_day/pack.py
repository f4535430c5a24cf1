"""`tools/gpu-day [-o FILE]`: packs the `gpu` targets, the GPU benchmarks and run.py into one file."""

import argparse
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from devtest.cli.bundling import archive
from devtest.result_files import ResultFile
from devtest.settings import UsageError
from testing.gpu_day import run

ROOT = Path(__file__).parents[2]
# `//...` leaves out manual targets.
TARGETS = ["//...", "//testing/suites/sanitizers:findings_test", "//testing/benchmarks:on_gpu"]


def write(destination: ResultFile, bundle: Path, commit: str) -> None:
    with destination.open() as file:
        file.write(archive.SHEBANG)
        with zipfile.ZipFile(file, "w") as packed:
            packed.write(run.__file__, "__main__.py")
            packed.write(bundle, run.BUNDLE)
            packed.writestr(run.COMMIT, commit)


def main() -> int:
    parser = argparse.ArgumentParser("tools/gpu-day", epilog="Other flags go to `devtest bundle`.")
    parser.add_argument("-o", "--output", default=str(ROOT / "dist/gpu-day.pyz"), metavar="FILE")
    args, flags = parser.parse_known_args()
    try:
        destination = ResultFile(args.output, archive.KIND, "-o")
    except UsageError as error:
        parser.error(str(error))
    described = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "tests.pyz")
        words = [*TARGETS, "--config=cuda", "--test_tag_filters=gpu", f"--output={bundle}", *flags]
        command = [sys.executable, "-m", "devtest", "bundle", *words]
        if exit_code := subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL).returncode:
            return exit_code
        write(destination, bundle, described.stdout.strip() or "unknown")
    print(f"Copy {args.output} to the GPU machine, and run there: python {destination.path.name}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
