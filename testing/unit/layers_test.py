import ast
from pathlib import Path

import devtest

LAYERS = [
    ["settings", "this_process"],
    ["replay", "result_files"],
    ["hardware", "tensors"],
    ["compare"],
    ["cases", "checker"],
    ["operators"],
    ["runner"],
    ["cli"],
    ["__main__"],
]
HEIGHT = {part: height for height, parts in enumerate(LAYERS) for part in parts}
PACKAGE = Path(devtest.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def is_allowed(part, module):
    top, _, rest = module.partition(".")
    if top != "devtest":
        return top not in ("kernels", "testing") and not module.startswith("torch.testing._internal")
    other = rest.partition(".")[0]
    return other in (part, "") or HEIGHT[other] < HEIGHT[part]


def test_imports_point_one_way():
    files = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]
    found = [(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), each) for path in files for each in imports(path)]
    assert ("runner", "devtest.settings") in found
    assert [(part, module) for part, module in found if not is_allowed(part, module)] == []
