"""`elf prepare`: tokenise ahead of a job."""

from collections.abc import Sequence

from elf_lightning.commands.inheriting import resolve
from elf_lightning.commands.parsing import Inputs


def main(command: str, arguments: Sequence[str]) -> None:
    cli, settings, _ = resolve(command, Inputs.parse(command, arguments))
    data = cli.build(settings).data
    splits = [split for split in ("train", "validation", "test") if data.source(split)] or ["train"]
    for split in dict.fromkeys([*splits, *(["validation"] if "train" in splits else [])]):
        folder = data.rows(split).folder
    print(f"Prepared in {folder.parent}")
