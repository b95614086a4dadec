"""The model families, one folder each."""

import pkgutil
from importlib import import_module

#: The family of an experiment that names none.
DEFAULT = "ELF"


def import_all() -> None:
    """Import every family that ships, so that settings can name it by its bare class name."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
