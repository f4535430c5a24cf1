import pytest

from devtest import CheckFailure, Input, Operator


@pytest.fixture
def declare():
    """An operator of one matrix, x."""

    def declare(op, reference=lambda x: x * 2, sizes=None, spec=None, **options):
        def arguments(m, n, dtype):
            return dict(x=Input((m, n), dtype, **spec or {}))

        return Operator(op, reference, arguments, sizes=sizes or dict(m=4, n=64), **options)

    return declare


@pytest.fixture
def finds():
    """The message of the failure that an aspect must raise."""

    def finds(operator, aspect, bug=None):
        with pytest.raises(CheckFailure) as caught:
            operator.check(aspects=aspect)
        assert bug in (None, caught.value.kind), str(caught.value)
        assert str(caught.value).startswith(caught.value.kind)
        assert f"aspect:  {aspect}\n" in str(caught.value)
        return str(caught.value)

    return finds


@pytest.fixture
def status():
    return lambda operator, aspect: str(operator.check(aspects=aspect)[aspect])
