"""`elf prepare`: download and tokenise ahead of a job."""

from collections.abc import Sequence

from elf_lightning.commands import arguments, quiet_transformers
from elf_lightning.training.start import settle_tokenizer


def main(command: str, words: Sequence[str]) -> None:
    job = arguments.read(command, words)
    quiet_transformers()
    experiment = job.experiment()
    data, family = experiment.data, experiment.model.family
    settle_tokenizer(family, data, job.model, fine_tunes=job.fine_tunes)
    folder = data.prepare_splits()
    family.fetch()
    experiment.evaluation.load_judge(data.layout.has_source)  # so that a job can then run offline
    print(f"Prepared in {folder}")
