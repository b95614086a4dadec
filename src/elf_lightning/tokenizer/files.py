"""Finding the content of a `tokenizer.json` for a file, a folder or a hub model."""

from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from elf_lightning.runtime.errors import ElfError, first_line, require


def read_definition(name: str, local_files_only: bool) -> str:
    path = Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
    # While the hub is asked, a file that is not found here means an outage, and not that the model has none.
    absent = FileNotFoundError if local_files_only else errors.RemoteEntryNotFoundError
    try:
        if not Path(name).exists():
            path = Path(hf_hub_download(name, "tokenizer.json", local_files_only=local_files_only))
        return path.read_text(encoding="utf-8-sig")
    except absent:
        return _converted(name, local_files_only)


def _converted(name: str, local_files_only: bool) -> str:
    """From an older model's files, such as a `vocab.txt`."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=local_files_only, trust_remote_code=False)
        # With its files missing, AutoTokenizer makes up a vocabulary of special tokens instead of failing.
        require(len(tokenizer) > 2 * len(tokenizer.added_tokens_decoder), "there is no vocabulary.")
        return tokenizer.backend_tokenizer.to_str()
    except Exception as error:  # transformers and its converters share no narrower type
        raise ElfError(f"it has no tokenizer.json, and none can be made of its files: {first_line(error)}") from error
