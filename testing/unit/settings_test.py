import pytest

from devtest import UsageError
from devtest.settings import read


def test_a_flag_beats_its_variable_which_beats_pytorchs():
    environ = {"DEVTEST_DEVICES": "cpu", "PYTORCH_TESTING_DEVICE_ONLY_FOR": "cuda"}
    assert read(environ, {"test_devices": "meta"}).devices == ("meta",)
    assert read(environ).devices == ("cpu",)
    assert read({**environ, "DEVTEST_DEVICES": " "}).devices == ("cuda",)


def test_pytorchs_variables():
    found = read({"PYTORCH_TEST_WITH_SLOW": "1", "PYTORCH_TESTING_DEVICE_EXCEPT_FOR": "cuda,xla"})
    assert (found.slow, found.devices) == (True, ("-cuda", "-xla"))


def test_lists_as_people_type_them():
    assert read({"DEVTEST_DTYPES": " 'half', bf16 ,,-int\r\n"}).dtypes == ("half", "bf16", "-int")


@pytest.mark.parametrize(("text", "value"), [("TRUE", True), (" yes\n", True), ("0", False), ("Off", False)])
def test_switches(text, value):
    assert read({"DEVTEST_SLOW": text}).slow is value


@pytest.mark.parametrize(
    ("variable", "text"),
    [("DEVTEST_SLOW", "maybe"), ("DEVTEST_SEED", "x"), ("DEVTEST_CASE_TIMEOUT", "nan"), ("DEVTEST_GPU_SLOTS", "-1")],
)
def test_a_bad_value_names_its_source(variable, text):
    with pytest.raises(UsageError, match=f"{variable}={text} is not valid"):
        read({variable: text})


def test_a_shard_that_does_not_exist():
    with pytest.raises(UsageError, match="no shard 2 of 2"):
        read({"TEST_SHARD_INDEX": "2", "TEST_TOTAL_SHARDS": "2"})


def test_the_case_limit_follows_bazels_timeout():
    assert read({"TEST_TIMEOUT": "3600"}).case_timeout == 1800
    assert read({"TEST_TIMEOUT": "3600", "DEVTEST_CASE_TIMEOUT": "5"}).case_timeout == 5


def test_repeats_of_a_list_add_up_and_the_last_of_any_other_flag_counts():
    found = read({}, {"test_dtypes": ["half", "float,long"], "test_random_seed": ["1", "2"]})
    assert (found.dtypes, found.seed) == (("half", "float", "long"), 2)


@pytest.mark.parametrize(
    ("text", "filters"),
    [
        ("not a", "-a"),
        ("a and not b and not c", "a -b -c"),
        ("a or b", "a b"),
        ("not", "not"),
        ("android or b", "android b"),
    ],
)
def test_pytests_expressions_that_a_list_can_say(text, filters):
    assert read({}, {"test_filter": text}).filters == tuple(filters.split())


@pytest.mark.parametrize("text", ["a and b", "not a or b", "(a or b) and c", "a or"])
def test_any_other_expression_is_refused(text):
    with pytest.raises(UsageError, match="write A,B for either word"):
        read({}, {"test_filter": text})


@pytest.mark.parametrize(("users", "dtypes"), [([], ("half", "float")), (["long", "half"], ("long", "half"))])
def test_a_users_flags_replace_the_rules_own(users, dtypes):
    target = '{"device": "cpu", "devices": ["cpu"], "selection": {"test_dtypes": "half,float"}}'
    assert read({"DEVTEST_TARGET": target}, {"test_dtypes": ["half", "float", *users]}).dtypes == dtypes
