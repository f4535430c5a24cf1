"""The probes of a check, in the order in which they run. To add one, write its file and list it here."""

from collections.abc import Iterable

from devtest.checker.probes import (
    computed_tensors,
    determinism,
    empty,
    in_place,
    kept_results,
    layouts,
    parameters,
    poisons,
    precision,
    streams,
    values,
)
from devtest.checker.probes.gradients import expanded_gradients, inference, later_forward
from devtest.checker.probes.required import algorithms, all_runs, first_call
from devtest.checker.session import Probe
from devtest.settings import unknown

DEFAULT_PROBES = (
    values.PROBE,
    parameters.PROBE,
    kept_results.PROBE,
    # Before the layouts, whose extra copies would race with a launch on the wrong stream and take the blame.
    streams.PROBE,
    precision.PROBE,
    layouts.PROBE,
    expanded_gradients.PROBE,
    later_forward.PROBE,
    inference.PROBE,
    computed_tensors.PROBE,
    poisons.PROBE,
    in_place.PROBE,
    determinism.PROBE,
    empty.PROBE,
)


def with_required(chosen: Iterable[str | Probe]) -> list[Probe]:
    """The chosen probes, between those without which a pass would mean nothing."""
    return [algorithms.PROBE, first_call.PROBE, *map(_look_up, chosen), all_runs.PROBE]


def _look_up(probe: str | Probe) -> Probe:
    known = {each.name: each for each in DEFAULT_PROBES}
    if isinstance(probe, Probe):
        return probe
    if (name := str(probe).strip().lower()) not in known:
        raise unknown("probe", name, known)
    return known[name]
