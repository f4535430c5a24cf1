from collections import Counter

import pytest
import torch

import devtest
from devtest import UsageError, dtypes, instantiate_device_type_tests, replay, requires, settings
from devtest.cases.expansion import members
from devtest.runner.planning import discovery, targets
from devtest.runner.planning import plan as planning
from devtest.settings import Target

BOTH = ("cpu", "cuda")


def plain_class():
    class TestP(devtest.TestCase):
        def test_plain(self): ...

        @requires("magma")
        def test_plain_magma(self): ...

    return TestP


@pytest.fixture
def entries(pretend_gpu):
    pretend_gpu(gpus=2)

    class TestG(devtest.TestCase):
        @dtypes(torch.half, torch.float)
        def test_any(self, device, dtype): ...

        @requires("magma", "cudnn>=9.1")
        def test_both(self, device): ...

        @requires("cudnn>=9.2")
        def test_newer(self, device): ...

    scope = {}
    instantiate_device_type_tests(TestG, scope)
    classes = [*map(scope[members.FAMILIES][0].class_for, BOTH), plain_class()]
    return [discovery.entry("a/b.py", cls.__name__, case, cls) for cls in classes for case in members.cases_of(cls)]


@pytest.fixture
def plan(entries, use_settings):
    def names_and_plan(only="", **fields):
        use_settings(**fields)
        mine, _, planned = planning.make([each for each in entries if only in each.id.name], Counter())
        return [each.id.name.removeprefix("test_") for each in mine], planned

    return names_and_plan


def test_each_case_belongs_to_exactly_one_target(plan, entries, pretend_gpu):
    pretend_gpu(cudnn=90200)
    splits = ("magma", "cudnn")
    on_gpu = [plan(target=Target("cuda", BOTH, (), splits, split))[0] for split in (None, *splits)]
    assert on_gpu == [["any_cuda_float16", "any_cuda_float32"], ["both_cuda", "plain_magma"], ["newer_cuda"]]
    on_cpu = plan(target=Target("cpu", BOTH))[0]
    assert on_cpu == ["any_cpu_float16", "any_cpu_float32", "both_cpu", "newer_cpu", "plain"]
    assert len(on_cpu) + sum(map(len, on_gpu)) == len(entries)


def test_plain_cases_run_once_whatever_the_devices(plan):
    assert plan("plain", target=Target("cpu", BOTH))[0] == ["plain"]
    assert plan("plain", target=Target("cuda", BOTH))[0] == ["plain_magma"]
    assert plan("plain", target=Target("cuda", ("cuda",)))[0] == ["plain", "plain_magma"]
    assert plan("plain", target=Target("cpu", ("cpu",)))[0] == ["plain", "plain_magma"]


def test_a_skip_that_no_tag_covers_names_the_split_to_add(plan):
    (warning,) = plan(target=Target("cuda", BOTH))[1].warnings
    assert 'add split_by = ["cudnn>=9.2"]' in warning
    assert plan(target=Target("cpu", BOTH))[1].warnings == []


@pytest.mark.parametrize(
    ("only", "target", "error"),
    [
        ("any", Target("cuda", BOTH, (), ("magma",), "magma"), 'has no case: remove "magma" from split_by'),
        ("both", Target("cuda", BOTH, (), ("magma",)), "from split_by to requires"),
        ("newer", Target("cuda", BOTH), "all are skipped .1 x requires cudnn>=9.2"),
    ],
)
def test_a_target_with_no_case_that_runs_is_refused_despite_a_filter(plan, only, target, error):
    with pytest.raises(UsageError, match=error):
        plan(only, target=target, filters=("nothing",))


def test_a_case_may_not_use_more_gpus_than_its_target_reserves(use_settings):
    class TestTwo(devtest.TestCase):
        @requires("gpus>=2")
        def test_a(self): ...

    targets.require_reserved_gpus(Target("cuda", BOTH, ("gpus>=4",)), members.cases_of(TestTwo))
    with pytest.raises(UsageError, match='needs 2 GPUs, but its target reserves 1: put "gpus>=2" first'):
        targets.require_reserved_gpus(Target("cuda", BOTH), members.cases_of(TestTwo))


@pytest.mark.parametrize("count", [2, 3, 20])
def test_shards_hold_each_case_once(plan, count):
    shards = [plan(shard_index=index, shard_count=count, order_seed=index)[0] for index in range(count)]
    assert sorted(name for shard in shards for name in shard) == sorted(plan()[0])
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


@pytest.mark.parametrize("word", ["=TestG.test_any", "TestG.test_any", "=a.b.TestG.test_any", "=test_any"])
def test_the_name_in_the_source_selects_every_variant(plan, word):
    assert plan(filters=(word,))[0] == [f"any_{device}_{dtype}" for device in BOTH for dtype in ("float16", "float32")]


def test_shards_agree_however_each_found_the_cases(entries, use_settings):
    use_settings(shard_count=3)
    assert planning.make(entries, Counter())[0] == planning.make(entries[::-1], Counter())[0][::-1]


def test_cases_of_one_name_get_a_result_each(entries):
    _, _, planned = planning.make([entries[0]] * 2, Counter())
    assert [case.name for case in planned.cases] == [entries[0].id.name, f"{entries[0].id.name}.2"]


def test_every_case_that_is_named_must_exist(plan):
    with pytest.raises(UsageError, match=r"is named TestG\.test_typo"):
        plan(filters=("=TestG.test_any", "=TestG.test_typo"))


def test_a_rules_own_flags_may_not_leave_nothing(plan):
    with pytest.raises(UsageError, match="the rule's own --test_filter=Renamed selects none"):
        plan(target=Target("cpu", BOTH, selection=(("test_filter", "Renamed"),)))


def test_a_gpu_that_does_not_start_loses_only_its_own_cases(plan, pretend_gpu):
    pretend_gpu(problem="the driver is too old")
    names, planned = plan("any")
    assert names == ["any_cpu_float16", "any_cpu_float32"]
    assert planned.notes == ["2 cuda cases not run: the driver is too old."]


def test_a_gpu_case_in_a_rule_with_no_gpu_target_says_so(plan, pretend_gpu):
    pretend_gpu(magma=False)
    assert plan("plain", target=Target("cpu", ("cpu",)))[1].warnings[0].endswith('add "cuda" to the rule\'s devices.')


def test_a_filter_word_that_selects_nothing_beside_one_that_does_is_not_passed_over(plan):
    with pytest.raises(UsageError, match="the filter typo selects no case"):
        plan(filters=("any", "typo"))
    assert plan(filters=("any", "typo"), target=Target("cpu", BOTH))[1].warnings == [
        "the filter typo selects none of this target's cases."
    ]


@pytest.mark.parametrize("name", ["test_*", "test_a b", "test_a?", "test_50%", "test_%2A", "test_a,b", "test_a::b"])
def test_a_replay_filter_selects_one_case_whatever_its_name(entries, use_settings, name):
    others = ["test_x", "test_a_b", "test_ax", "test_a.b"]
    named = [entries[0]._replace(id=entries[0].id._replace(name=each)) for each in (name, *others)]
    use_settings(filters=settings.read({}, {"test_filter": replay.exact_filter(f"TestGCPU.{name}")}).filters)
    assert [each.id.name for each in planning.make(named, Counter()).mine] == [name]


def test_one_shard_vouches_for_the_target_with_the_others_cases_to_spare(entries, use_settings):
    plans = []
    for index in range(3):
        use_settings(shard_count=3, shard_index=index, filters=("any",))
        plans.append(planning.make(entries, Counter()))
    assert [(each.summary.vouches, len(each.mine), len(each.spare)) for each in plans] == [
        *((True, 2, 2), (False, 1, 0), (False, 1, 0))
    ]
