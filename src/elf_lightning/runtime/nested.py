"""Nested mappings, such as settings or a table's records, under dotted keys."""

from collections.abc import Container, Iterator, Mapping
from typing import Any


def leaves(mapping: Mapping[str, Any], whole: Container[str] = (), prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every (dotted key, value) that is not itself a mapping. One under a key of `whole` counts as a value."""
    for key, value in mapping.items():
        if isinstance(value, dict) and key not in whole:
            yield from leaves(value, whole, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
