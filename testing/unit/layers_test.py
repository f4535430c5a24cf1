import ast
import graphlib
from pathlib import Path

import devtest

LAYERS = [
    ["results", "settings"],
    ["request", "result_files"],
    ["this_process", "warm_process"],
    ["replay"],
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


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


def test_no_modules_import_each_other_even_inside_functions():
    modules = {module_name(path): path for path in PACKAGE.rglob("*.py")}

    def imported_by(path):
        return {each if each in modules else each.rpartition(".")[0] for each in imports(path)} & modules.keys()

    # The package's own `__init__` loads its names on first use.
    graph = {name: imported_by(path) - {"devtest"} for name, path in modules.items()}
    assert "devtest.cases.marks" in graph["devtest.cases.case"]
    graphlib.TopologicalSorter(graph).prepare()


def test_a_folder_holds_about_a_dozen_files():
    folders = {path.parent for path in PACKAGE.rglob("*.py")}
    sizes = {folder.name: len([each for each in folder.glob("*.py") if each.stem[0] != "_"]) for folder in folders}
    assert {name: size for name, size in sizes.items() if size > 15} == {}
