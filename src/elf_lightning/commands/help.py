"""The help for every setting. It is read from the source text, since importing torch would take seconds."""

import ast
import shutil
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from docstring_parser import DocstringStyle, parse

_PACKAGE = Path(__file__).parents[1]
_HANDED_IN = ("seed", "sampler")  # arguments of the module that have their own key
_TRAINER = """
With any experiment:
  --seed                         Seed of the whole training run. Default: 0.
  --first_stage                  Settings that differ in a stage that is trained first, such as a separate decoder's.
  --trainer.default_root_dir     The run's folder. Default: runs/ and the names of the configs.
  --trainer.max_steps            The run's length in optimizer steps.
  --trainer.max_epochs           The same in epochs. Where both are set, the shorter counts.
  --trainer.val_check_interval   Steps between validations. Default: 1000.
  --trainer.log_every_n_steps    Steps between logged figures. Default: 50.
  --trainer.devices              How many devices, or which. Likewise --trainer.accelerator and --trainer.num_nodes.
  --trainer.precision            32-true or bf16-mixed. Default: bf16-mixed on a GPU that has it.
  --trainer.NAME                 Any other argument of Lightning's Trainer. --trainer.callbacks+=CLASS adds a callback.
"""


class _Source:
    """The classes and the constants of the package, by name."""

    def __init__(self) -> None:
        self.classes: dict[str, ast.ClassDef] = {}
        self.constants: dict[str, str] = {}
        for path in sorted(_PACKAGE.rglob("*.py")):
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.ClassDef):
                    self.classes[node.name] = node
                elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant | ast.Tuple):
                    sides = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
                    self.constants |= {ast.unparse(a): ast.unparse(b) for a, b in zip(*sides, strict=False)}

    def bases(self, name: str) -> list[str]:
        return [ast.unparse(base).partition("[")[0] for base in self.classes[name].bases]

    def derived(self, base: str) -> Iterator[str]:
        for name in self.classes:
            if base in self.bases(name):
                yield name
                yield from self.derived(name)

    def settings(self, name: str) -> Iterator[tuple[str, ast.expr | None, ast.expr | None]]:
        """The name, type and default of each that the class itself declares."""
        is_dataclass = self.classes[name].decorator_list
        for node in self.classes[name].body:
            if isinstance(node, ast.FunctionDef) and node.name == "__init__":
                named = node.args.args[-len(node.args.defaults) :] if node.args.defaults else []
                yield from ((a.arg, a.annotation, d) for a, d in zip(named, node.args.defaults, strict=True))
            elif isinstance(node, ast.AnnAssign) and is_dataclass and "ClassVar" not in ast.unparse(node.annotation):
                yield ast.unparse(node.target), node.annotation, node.value

    def section(self, key: str, name: str, title: str) -> Iterator[str]:
        doc = parse(ast.get_docstring(self.classes[name]) or "", DocstringStyle.GOOGLE)
        explained = {own.arg_name: " ".join((own.description or "").split()) for own in doc.params}
        lines, below = [f"\n{title} {doc.short_description or ''}".rstrip()], []
        for setting, kind, default in self.settings(name):
            if setting in _HANDED_IN and key == "model":
                continue
            parts = [part for part in ast.walk(kind or ast.Pass()) if isinstance(part, ast.Name)]
            group = next((part.id for part in parts if part.id in (*self.classes, "Optimizer")), None)
            shown = self.constants.get(own := ast.unparse(default) if default else "", own)
            shown = "" if group or shown.startswith(("None", "field(")) else f" Default: {shown.strip(chr(39))}."
            lines.append(_entry(f"--{key}.{setting}", explained.get(setting, "") + shown))
            below += self.variants(f"{key}.{setting}", group) if group else []
        yield from [*lines, *below]

    def variants(self, key: str, base: str) -> list[str]:
        own = list(self.section(key, base, f"{key}:")) if base in self.classes and any(self.settings(base)) else []
        names = [name for name in self.derived(base) if not name.startswith(("_", "Guarded", "Distillation"))]
        titles = {name: f"With --{key} {name.removesuffix('Family')}:" for name in names}
        return own + [line for name, title in titles.items() for line in self.section(key, name, title)]


def _entry(flag: str, text: str) -> str:
    width = min(120, max(60, shutil.get_terminal_size((120, 0)).columns))
    return (
        textwrap.fill(text.strip() or " ", width, initial_indent=f"  {flag:<30} ", subsequent_indent=" " * 33)
        or f"  {flag}"
    )


@cache
def _source() -> _Source:
    source = _Source()
    source.classes["GuardedOptimizer"].bases = [ast.Name("Optimizer")]
    return source


def _by_family(key: str, base: str) -> list[str]:
    source = _source()
    names = [base, *source.derived(base)]
    return [line for name in names for line in source.section(key, name, f"{key} ({name}):")]


def sampler_help() -> str:
    return "\n".join(["\nEach of these defaults to the model's own.", *_by_family("sampler", "BaseSampler"), ""])


def experiment_help() -> str:
    source = _source()
    lines = source.variants("data", "RowDataModule")
    lines += [*source.section("model", "LanguageModel", "model:"), *source.variants("model", "Family")]
    lines += _by_family("sampler", "BaseSampler")
    for key, name in ("ema", "EMA"), ("checkpoints", "Checkpoints"), ("evaluation", "Generation"):
        lines += source.section(key, name, f"{key}:")
    return "\n".join([_TRAINER.rstrip(), *lines, *_by_family("distill", "Rounds"), ""])
