"""`isolated` and `ranks`."""

from testing.e2e.processes import NO_GPU, kinds
from testing.e2e.runner.crash_test import is_alive

RANKS = """
    import torch.distributed as dist
    from devtest import expectedFailureCPU, ranks

    def note_pid(name):
        with open("pids", "a") as file: print(name, os.getpid(), file=file)

    @ranks(2)
    class TestT(TestCase):
        def tearDown(self):
            if "raises" in self.id(): dist.barrier()

        @parametrize("n", [0, 1])
        def test_a_sum(self, device, n):
            note_pid("sum")
            x = torch.tensor([dist.get_rank() + 1.0], device=device)
            dist.all_reduce(x)
            self.assertEqual(x, torch.tensor([3.0]))
            torch.set_default_dtype(torch.double)
            dist.new_group([0])
            dist.destroy_process_group() if n == 0 and dist.barrier() is None else None
        def test_b_raises(self, device):
            note_pid("raises")
            if dist.get_rank() == 1: raise KeyError("THE_CAUSE")
            time.sleep(600)
        def test_c_crashes(self, device):
            note_pid("crashes")
            if dist.get_rank() == 1: os.abort()
            dist.barrier()
        def test_d_skips_and_fails(self, device):
            if dist.get_rank() == 0: self.skipTest("not here")
            time.sleep(0.2)
            self.fail("AFTER_THE_SKIP")
        def test_e_skips(self, device): self.skipTest("nowhere")
        @expectedFailureCPU
        def test_f_expected(self, device): assert dist.get_rank() == 0
"""


def test_ranks_are_reused_until_one_fails_and_the_cause_comes_first(module, run_file, run_pytest, python, tmp_path):
    module(RANKS)
    _, found = run_file(**NO_GPU)
    assert list(kinds(found).values()) == ["passed", "passed", "error", "error", "failure", "skipped", "passed"]
    assert found["test_b_raises_cpu"].startswith("error: rank 1: KeyError: 'THE_CAUSE'")
    assert "rank 0 was still running" in found["test_b_raises_cpu"]
    assert found["test_c_crashes_cpu"].startswith("error: rank 1: its process was killed by SIGABRT")
    assert "AFTER_THE_SKIP" in found["test_d_skips_and_fails_cpu"]
    pids = [line.split() for line in (tmp_path / "pids").read_text().splitlines()]
    assert len({pid for name, pid in pids if name != "crashes"}) == 2 < len({pid for _, pid in pids})

    _, found = run_pytest(**NO_GPU)
    assert list(kinds(found).values()) == ["passed"] * 2 + ["failure"] * 3 + ["skipped"] * 2
    assert "failures=3, skipped=1, expected failures=1" in python("-m", "unittest", "a_test", **NO_GPU).stdout
    assert not any(is_alive(int(line.split()[1])) for line in (tmp_path / "pids").read_text().splitlines())


def test_a_hang_shows_every_ranks_stack_and_a_skip_frees_those_that_wait(module, run_file):
    module("""
        import pytest, torch.distributed as dist
        from devtest import ranks
        def first(): dist.barrier()
        def second(): time.sleep(600)
        @ranks(2)
        def test_hang(): second() if dist.get_rank() else first()
        @ranks(2)
        def test_skip(): pytest.skip("not here") if dist.get_rank() else dist.barrier()
    """)
    _, found = run_file("--test_case_timeout=5")
    assert all(text in found["test_hang"] for text in ("hung", "in first", "in second"))
    assert found["test_skip"].startswith("failure: rank 0") and "rank 1: skipped\nnot here" in found["test_skip"]


def test_an_isolated_function_keeps_its_fixtures_and_options_and_a_crash_is_never_expected(
    module, run_pytest, tmp_path
):
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--size', default='1')")
    module("""
        import pytest
        @pytest.fixture
        def size(request):
            with open("pids", "a") as file: print(os.getpid(), file=file)
            return request.config.getoption("size")
        @isolated
        def test_option(size):
            with pytest.raises(UserWarning): __import__("warnings").warn("an error")
            assert size == "3"
        @isolated
        @pytest.mark.xfail
        def test_crash(size): os.abort()
    """)
    _, found = run_pytest("--size=3", "-W", "error::UserWarning")
    assert found["test_option"] == "passed" and "SIGABRT" in found["test_crash"] and "failure" in found["test_crash"]
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == len(set(pids)) == 2
