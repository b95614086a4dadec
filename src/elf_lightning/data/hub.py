"""Sets of the `datasets` library: on the hub, or saved to a folder."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from elf_lightning.data.tables import Records
from elf_lightning.errors import ElfError, first_line

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([^@#]+))?(?:@([^#]+))?(?:#(.+))?")


def saved_set(folder: Path, split: str) -> Path | None:
    """The folder that `Dataset.save_to_disk` wrote here, if any. `load_dataset` would misread it as metadata."""
    if (folder / "dataset_dict.json").is_file():
        return folder / split
    return folder if (folder / "state.json").is_file() else None


def read_saved(folder: Path) -> Records:
    import datasets

    try:
        yield from _numbered(datasets.load_from_disk(str(folder)))
    except (OSError, ValueError, KeyError) as error:
        raise ElfError(f"Cannot read the data set in {folder}: {first_line(error)}") from error


def _numbered(dataset: Any) -> Records:
    return ((f"row {number}", record) for number, record in enumerate(dataset, 1))


@dataclass
class HubSet:
    """`owner/name[:config][@revision][#split]`."""

    repository: str
    config: str | None
    revision: str | None
    split: str

    @staticmethod
    def parse(name: str, split: str) -> "HubSet | None":
        parts = _NAME.fullmatch(name)
        return HubSet(parts[1], parts[2], parts[3], parts[4] or split) if parts else None

    @cached_property
    def commit(self) -> str:
        """A pinned set needs no network once it is prepared. Any other is asked whether it has changed."""
        if self.revision and re.fullmatch(r"[0-9a-f]{40}", self.revision):
            return self.revision
        from huggingface_hub import HfApi

        try:
            return str(HfApi().dataset_info(self.repository, revision=self.revision).sha)
        except Exception as error:  # the hub client's errors share no narrower type
            raise self._unreachable(error) from error

    def read(self) -> Records:
        import datasets
        from huggingface_hub import HfApi, snapshot_download

        commit = self.commit
        try:
            files = HfApi().list_repo_files(self.repository, repo_type="dataset", revision=commit)
            if {"state.json", "dataset_dict.json"} & set(files):
                folder = Path(snapshot_download(self.repository, repo_type="dataset", revision=commit))
                yield from read_saved(saved_set(folder, self.split) or folder)
            else:  # streamed, so that the tokens are all that reaches the disk
                yield from _numbered(
                    datasets.load_dataset(
                        self.repository, self.config, split=self.split, revision=commit, streaming=True
                    )
                )
        except Exception as error:  # as above
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> ElfError:
        return ElfError(
            f"'{self.repository}' is no local file, and its {self.split} split cannot be read from the hub: "
            f"{first_line(error)}"
        )
