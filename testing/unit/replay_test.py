import shlex

from devtest import replay
from devtest.settings import Target


def test_a_replay_command_keeps_a_name_as_text(use_settings):
    use_settings(seed=7, target=Target("cuda", ("cuda",), label="//a:b_cuda"))
    words = shlex.split(replay.command("T.test_$(rm x)"))
    assert words == [
        *("bazel", "test", "//a:b_cuda", "--config=cuda"),
        *("--test_filter==T.test_$(rm%20x)", "--test_env=DEVTEST_SEED=7"),
    ]
