"""Imports run one way, and only `families/` knows a family."""

import ast
from graphlib import TopologicalSorter

from tests.running import ROOT

PACKAGE = ROOT / "src/elf_lightning"
# Each part may import those before it.
ORDER = [
    *("runtime", "tokenizer", "core", "layers", "flow", "networks", "data", "families", "settings", "weights"),
    *("inference", "training", "evaluation", "callbacks", "stages", "commands", "__init__", "__main__"),
]
KNOW_ELF = {"flow", "networks", "families", "__init__"}
ELF_MODULE = ("training", "elf")


def imports():
    """(importing module, imported module), by their parts within the package. What only types need is left out."""
    for path in PACKAGE.rglob("*.py"):
        tree, own = ast.parse(path.read_bytes()), path.relative_to(PACKAGE).with_suffix("").parts
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("elf_lightning"):
                for alias in node.names:
                    target = (*node.module.split(".")[1:], alias.name)
                    if target != ("__version__",):
                        yield own, target


def test_imports_run_one_way():
    assert [(own, to) for own, to in imports() if ORDER.index(to[0]) > ORDER.index(own[0])] == []


def test_the_shared_code_knows_no_family_and_no_family_another():
    folders = {path.name for path in (PACKAGE / "families").iterdir() if (path / "__init__.py").exists()} - {"common"}
    for own, to in imports():
        if to[0] == "families" and to[1:2] and to[1] in folders:
            assert own[:2] == to[:2] or own == ELF_MODULE, (own, to)
        assert to[0] not in ("flow", "networks") or own[0] in KNOW_ELF or own == ELF_MODULE, (own, to)


def test_a_family_knows_no_lightning():
    for part in "core", "layers", "flow", "networks", "families":
        for path in (PACKAGE / part).rglob("*.py"):
            assert "from lightning" not in path.read_text(), path


def test_no_family_has_a_circle_of_imports_even_for_types():
    needs = {}
    for path in (PACKAGE / "families").rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        needs[name] = {node.module for node in ast.walk(ast.parse(path.read_bytes())) if type(node) is ast.ImportFrom}
    TopologicalSorter(needs).prepare()
