"""Lets one of Hypothesis's tests be several cases, as its own pytest plugin does for parameters."""

from typing import Any

_SETTINGS = "_hypothesis_internal_use_settings"


def allow_several_cases(test: Any) -> None:
    """Each case has a TestCase of its own, which Hypothesis would take for a mistake."""
    while hasattr(test, _SETTINGS):
        from hypothesis import HealthCheck, settings

        own = getattr(test, _SETTINGS)
        suppressed = {*own.suppress_health_check, HealthCheck.differing_executors}
        setattr(getattr(test, "__func__", test), _SETTINGS, settings(own, suppress_health_check=list(suppressed)))
        test = getattr(test, "__wrapped__", None)
