import unittest

import pytest

from devtest import instantiate_device_type_tests


def outcomes(scope):
    """Runs a module's classes as a plain unittest loader would, and gives each case's outcome by name."""
    found = {}
    for cls in [each for each in scope.values() if isinstance(each, type) and issubclass(each, unittest.TestCase)]:
        suite, result = unittest.defaultTestLoader.loadTestsFromTestCase(cls), unittest.TestResult()
        found |= {test._testMethodName: "passed" for test in suite}
        suite.run(result)
        kinds = {
            "skipped": result.skipped,
            "expected": result.expectedFailures,
            "failed": result.failures + result.errors,
        }
        for kind, tests in kinds.items():
            found |= {getattr(test, "_testMethodName", str(test)): f"{kind}: {text}" for test, text in tests}
        found |= {test._testMethodName: "failed: unexpected success" for test in result.unexpectedSuccesses}
    return found


@pytest.fixture
def run_plain(no_gpu):
    return lambda *classes: outcomes({cls.__name__: cls for cls in classes})


@pytest.fixture
def run(no_gpu):
    def instantiate_and_run(template, *others, **options):
        scope = {cls.__name__: cls for cls in (template, *others)}
        instantiate_device_type_tests(template, scope, **options)
        return outcomes(scope)

    return instantiate_and_run
