"""`elf prepare`: tokenise ahead of a job."""

from collections.abc import Sequence

from elf_lightning.commands.inheriting import resolve
from elf_lightning.commands.parsing import Inputs


def main(command: str, arguments: Sequence[str]) -> None:
    cli, settings, _ = resolve(command, Inputs.parse(command, arguments))
    print(f"Prepared in {cli.build(settings).data.prepare_splits()}")
