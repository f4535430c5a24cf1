"""The folder `data` holds real output of Bazel 7.7.1 and gtest, with paths replaced and long events cut."""

from pathlib import Path

from devtest.cli.reporting.inputs import paths

DATA = Path(__file__).parent / "data"


def load(path, event_file=None):
    (machine,) = paths.Loader().load([str(path)], event_file)
    return machine


def by_name(results):
    return {each.case.name: each for each in results}
