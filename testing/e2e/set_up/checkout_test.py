"""This checkout's own targets."""

from testing.e2e import processes


def test_every_test_takes_devtests_flags():
    """Or `bazel test //... --test_arg=--test_dtypes=half` would fail."""
    query = "kind('(py|cc)_test', //...) except attr(env, DEVTEST_TARGET, //...) except attr(tags, manual, //...)"
    result = processes.run([processes.ROOT / "tools" / "bazel", "query", query], processes.ROOT)
    assert result.returncode == 0 and "Empty results" in result.stdout, result.stdout
