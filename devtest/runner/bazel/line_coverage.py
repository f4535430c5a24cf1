"""`bazel coverage`: measures Python's lines with coverage.py, and keeps those of Python and C++ through a crash."""

import ctypes
import functools
import os
import re
import subprocess
from pathlib import Path

_DATA, _REPORT = "python-lines", "devtest-python.dat"


def is_wanted() -> bool:
    return "COVERAGE_DIR" in os.environ and "COVERAGE_MANIFEST" in os.environ


def start() -> None:
    """In a worker, before the test files are imported. The processes that it starts are measured too."""
    if sources := _python_sources():
        import coverage

        if not any(os.environ.get(name) for name in ("COVERAGE_PROCESS_CONFIG", "COVERAGE_PROCESS_START")):
            # Other processes can be measured only with a file of settings.
            config = Path(os.environ["COVERAGE_DIR"], "coveragerc")
            config.write_text("[run]\npatch = subprocess, fork, _exit\ndisable_warnings = no-data-collected\n")
            measurement = coverage.Coverage(_data_file(), data_suffix=True, config_file=config, include=list(sources))
            measurement.start()


def save() -> None:
    """After each case, since a worker may crash, and since it ends without C++'s exit handlers."""
    if _python_sources():
        import coverage

        if measurement := coverage.Coverage.current():
            measurement.save()
    for path in set(re.findall(r"(?m) (/.*/bazel-out/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text())):
        library = ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY)
        if hasattr(library, "__gcov_dump"):
            library["__gcov_dump"]()
            library["__gcov_reset"]()


def finish(has_failed: bool) -> None:
    """After the last worker. Bazel then merges all that is in COVERAGE_DIR, unless the test has failed."""
    folder = Path(os.environ["COVERAGE_DIR"])
    if sources := _python_sources():
        (folder / _REPORT).write_text(_lcov(sources), errors="surrogateescape")
    if has_failed and os.environ.get("LCOV_MERGER"):
        root = os.environ["ROOT"]
        if collect_cc := os.environ.get("CC_CODE_COVERAGE_SCRIPT"):
            subprocess.run([collect_cc], cwd=root, stdout=subprocess.DEVNULL, check=False)
        flags = [f"--coverage_dir={folder}", f"--output_file={os.environ['COVERAGE_OUTPUT_FILE']}"]
        flags.append(f"--source_file_manifest={os.environ['COVERAGE_MANIFEST']}")
        subprocess.run([os.environ["LCOV_MERGER"], *flags], cwd=root, check=False)


def _lcov(sources: dict[str, str]) -> str:
    import coverage

    measured = coverage.Coverage(_data_file(), config_file=False)
    measured.combine()
    lines = []
    for path, name in sources.items():
        try:
            _, statements, _, missing, _ = measured.analysis2(path)
        except coverage.CoverageException:
            continue  # Not Python, whatever its name.
        never_run = set(missing)
        lines += [f"SF:{name}", *(f"DA:{each},{int(each not in never_run)}" for each in statements), "end_of_record"]
    return "".join(f"{line}\n" for line in lines)


def _data_file() -> str:
    return os.path.join(os.environ["COVERAGE_DIR"], _DATA)


@functools.cache
def _python_sources() -> dict[str, str]:
    """Bazel's name for each file that it wants measured, by the real path, which is how coverage.py knows it."""
    runfiles, found = Path(os.environ["TEST_SRCDIR"]), {}
    for name in Path(os.environ["COVERAGE_MANIFEST"]).read_text().splitlines():
        is_external = name.startswith("external/")
        place = runfiles / (name.removeprefix("external/") if is_external else f"{os.environ['TEST_WORKSPACE']}/{name}")
        if name.endswith(".py") and place.exists():
            found[os.path.realpath(place)] = name
    return found
