"""Classes by name, and the settings that a class takes."""

import inspect
import sys
from collections.abc import Collection, Iterator
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Any, get_type_hints

import elf_lightning
from elf_lightning.runtime.errors import ElfError, first_line, require

NO_DEFAULT = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    kind: Any
    default: Any


def parameters(target: Any) -> dict[str, Parameter]:
    """The keyword arguments of a class. `**kwargs` stands for those of its base."""
    return _parameters(target)  # mypy takes a LightningModule's class for unhashable


@cache
def _parameters(target: Any) -> dict[str, Parameter]:
    settings: dict[str, Parameter] = {}
    for base in getattr(target, "__mro__", ())[:-1]:
        if "__init__" not in vars(base):
            continue
        declared = list(inspect.signature(base.__init__).parameters.values())[1:]
        hints = _hints(base if is_dataclass(base) and "__dataclass_fields__" in vars(base) else base.__init__)
        factories = {f.name: f.default_factory for f in fields(base)} if is_dataclass(base) else {}
        for p in declared:
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                factory = factories.get(p.name, MISSING)
                default = p.default if factory is MISSING else factory()
                settings.setdefault(p.name, Parameter(hints.get(p.name, Any), default))
        if all(p.kind != p.VAR_KEYWORD for p in declared):
            break
    return settings


def _hints(target: Any) -> dict[str, Any]:
    try:
        return get_type_hints(target, include_extras=True)
    except (NameError, TypeError):  # a library names a type that it imports only for type checkers
        return {}


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("elf_lightning.")


def name_of(cls: Any) -> str:
    """As settings store it. A class that ships goes by its bare name, so that it may move to another module."""
    return cls.__name__.removesuffix("Family") if is_ours(cls) else f"{cls.__module__}.{cls.__qualname__}"


def subclasses(kind: type) -> Iterator[type]:
    yield kind
    direct: list[type] = type.__subclasses__(kind)
    for subclass in direct:
        yield from subclasses(subclass)


def load_shipped() -> None:
    """Import the classes that ship, so that settings can name them. That takes Lightning, and so seconds."""
    for public in elf_lightning.__all__:
        getattr(elf_lightning, public)


def shipped_class(name: str) -> type | None:
    load_shipped()
    modules = [module for path, module in list(sys.modules.items()) if path.startswith("elf_lightning.")]
    namesakes = (vars(module).get(spelling) for spelling in (f"{name}Family", name) for module in modules)
    return next((cls for cls in namesakes if isinstance(cls, type) and is_ours(cls)), None)


def find_class(name: str, kinds: tuple[type, ...], trusted: Collection[str]) -> type:
    """The subclass of one of `kinds` that has this name.

    Importing runs code. So a name that is not `trusted`, because it comes from a stored model and not from the user,
    finds only classes that are already loaded and made for elf-lightning, and torch's optimizers.
    """
    module, _, last = name.rpartition(".")
    candidates = [cls for kind in kinds for cls in subclasses(kind)]
    shipped = {name_of(cls): cls for cls in reversed(candidates) if is_ours(cls) and name_of(cls)[:1].isalpha()}
    if (not module or module.partition(".")[0] == "elf_lightning") and last.removesuffix("Family") in shipped:
        return shipped[last.removesuffix("Family")]
    harmless = all(is_ours(kind) or kind.__module__.startswith("torch.optim") for kind in kinds)
    require(
        name in trusted or (harmless and (module in sys.modules or not module)),
        f"the model names the class {name}, and a file alone may not run code. If you trust that class, add the "
        "--config that names it, or import it first.",
    )
    if not module or module.startswith("."):  # a file's path is no import path
        named = next((cls for cls in candidates if cls.__name__ == name), None)
    elif name not in trusted:  # `getattr` would let a lazy module import
        named = getattr(sys.modules[module], "__dict__", {}).get(last)
    else:
        try:
            named = getattr(import_module(module), last, None)
        except ImportError as error:
            raise ElfError(f"cannot import '{name}': {first_line(error)}.") from error
    choices = f", or one of: {', '.join(sorted(shipped))}" if shipped else ""
    require(named, f"there is no class '{name}'. Name one by its import path{choices}.")
    require(isinstance(named, type) and issubclass(named, kinds), f"'{name}' is no subclass of {kinds[0].__name__}.")
    assert isinstance(named, type)
    return named
