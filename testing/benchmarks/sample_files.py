"""Test files of several shapes, each written once for devtest and once for torch.testing._internal."""

IMPORTS = {
    "ours": "from devtest import TestCase, dtypes, instantiate_device_type_tests, onlyCUDA, parametrize, run_tests",
    "peer": "from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests, onlyCUDA\n"
    "from torch.testing._internal.common_utils import TestCase, parametrize, run_tests",
}
_DTYPES = "@dtypes(torch.float32, torch.float64, torch.float16, torch.int32, torch.int64)"


def _test(name: str, *decorators: str, arguments: str = "", factor: int = 2) -> str:
    """Five cases for each value of its parameters. Each adds two small tensors and compares them."""
    lines = [_DTYPES, *decorators, f"def test_{name}(self, device, dtype{arguments}):"]
    lines += ["    x = torch.ones(8, device=device, dtype=dtype)", f"    self.assertEqual(x + x, x * {factor})"]
    return "".join(f"    {line}\n" for line in lines)


def _class(name: str, tests: str) -> str:
    return f'class {name}(TestCase):\n{tests}instantiate_device_type_tests({name}, globals(), only_for="cpu")\n'


def _parametrized(cases: int, *decorators: str, factor: int = 2) -> str:
    return _test("add", *decorators, f'@parametrize("n", range({cases // 5}))', arguments=", n", factor=factor)


_SHAPES = {
    "parametrized": lambda cases: _class("TestAdd", _parametrized(cases)),
    "written": lambda cases: "".join(
        _class(f"TestAdd{index}", "".join(map(_test, "abcdefghij"))) for index in range(cases // 50)
    ),
    "skipped": lambda cases: _class("TestAdd", _test("one") + _parametrized(cases - 5, "@onlyCUDA")),
    "failing": lambda cases: _class("TestAdd", _parametrized(cases, factor=3)),
}


def text(framework: str, cases: int, shape: str = "parametrized") -> str:
    return f'import torch\n{IMPORTS[framework]}\n{_SHAPES[shape](cases)}if __name__ == "__main__":\n    run_tests()\n'


_RANKS = {
    "ours": """
from devtest import TestCase, ranks, run_tests
@ranks(2)
class TestSum(TestCase):
    def join(self): ...
""",
    "peer": """
from torch.testing._internal.common_distributed import MultiProcessTestCase
from torch.testing._internal.common_utils import run_tests
class TestSum(MultiProcessTestCase):
    world_size = 2
    def setUp(self):
        super().setUp()
        self._spawn_processes()
    def join(self):
        dist.init_process_group("gloo", store=dist.FileStore(self.file_name, 2), rank=self.rank, world_size=2)
""",
}


def ranks_text(framework: str, cases: int) -> str:
    """Each case sums a small tensor over two ranks."""
    body = "self.join(); x = torch.ones(8); dist.all_reduce(x); self.assertEqual(x, torch.full([8], 2.0))"
    tests = "".join(f"    def test_{index}(self): {body}\n" for index in range(cases))
    header = "import torch, torch.distributed as dist"
    return f'{header}{_RANKS[framework]}{tests}if __name__ == "__main__":\n    run_tests()\n'
