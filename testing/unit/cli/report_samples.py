"""report_data holds real output of Bazel 7.7.1 and gtest, with paths replaced and long events cut."""

from pathlib import Path

from devtest.cli.reporting import inputs

DATA = Path(__file__).parent / "report_data"


def load(path, event_file=None):
    (machine,) = inputs.load([str(path)], event_file)
    return machine


def by_name(results):
    return {each.case.name: each for each in results}
