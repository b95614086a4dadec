"""The one loader behind `--weights`, `--ckpt_path` and `Pipeline.from_pretrained`."""

import re
from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from elf_lightning.errors import ElfError, first_line, require
from elf_lightning.experiments import compose
from elf_lightning.flow import Sampler
from elf_lightning.networks import Architecture, Embedder
from elf_lightning.settings import lookup, with_defaults
from elf_lightning.tokenizer import T5_SMALL, Tokenizer
from elf_lightning.weights import authors, checkpoints
from elf_lightning.weights.export import CONFIG, TENSORS, TOKENIZER
from elf_lightning.weights.model import Description, Weights


def load_weights(name: str | Path, configs: Sequence[str] = (), raw: bool = False) -> Weights:
    """Read a checkpoint, a run's folder, an export, a hub model, or one of the authors' checkpoints.

    Args:
        name: Which.
        configs: The user's experiments. They describe an authors' checkpoint.
        raw: Take the raw weights instead of the EMA.
    """
    name = str(name)
    path = locate(name)
    if not path.is_dir():
        return _read_checkpoint(name, path, configs, raw)
    require(not raw, f"{name} is an export, which holds no raw weights beside its EMA.")
    return _read_export(name, path)


def locate(name: str) -> Path:
    """The checkpoint file or the exported folder that `name` stands for, downloaded if it is on the hub."""
    path = Path(name).expanduser()
    if not path.exists():
        on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and path.suffix != ".ckpt" and not path.parent.is_dir()
        require(on_hub, f"{name} does not exist.")
        path = _download(name)
    if path.name == TENSORS:
        return path.parent
    if path.is_file() or (path / TENSORS).exists():
        return path
    theirs = authors.newest(file.as_posix() for file in path.rglob("checkpoint_*") if file.is_file())
    found = checkpoints.latest(path / "checkpoints") or checkpoints.latest(path) or theirs
    if found is None:
        raise ElfError(f"{name} holds neither a checkpoint nor {TENSORS}.")
    return Path(found)


def _download(repository: str) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    try:
        files = HfApi().list_repo_files(repository)
        newest = authors.newest(files)
        wanted = [newest] if newest and TENSORS not in files else [CONFIG, TENSORS, TOKENIZER]
        return Path(snapshot_download(repository, allow_patterns=wanted))
    except Exception as error:  # the hub client's errors share no narrower type
        try:
            return Path(snapshot_download(repository, local_files_only=True, allow_patterns=[]))
        except OSError:
            raise ElfError(
                f"'{repository}' is no local path, is not in the hub's cache, and cannot be downloaded: "
                f"{first_line(error)}"
            ) from error


def _read_export(name: str, folder: Path) -> Weights:
    try:
        description = Description.from_json((folder / CONFIG).read_text(encoding="utf-8-sig"), name)
        return Weights(name, description, load_file(folder / TENSORS), Tokenizer.load(str(folder)))
    except (SafetensorError, UnicodeDecodeError) as error:
        raise ElfError(f"The export {name} is truncated or damaged: {first_line(error)}") from error
    except FileNotFoundError as error:
        raise ElfError(f"The export {name} is incomplete: {first_line(error)}") from error


def _read_checkpoint(name: str, path: Path, configs: Sequence[str], raw: bool) -> Weights:
    content = checkpoints.read(path)
    if "elf" in content:
        description = Description.from_json(content["elf"], name)
        tensors = {key.removeprefix("network."): tensor for key, tensor in content["state_dict"].items()}
        tokenizer = checkpoints.unpack_tokenizer(content["tokenizer"])
        return Weights(name, description, tensors if raw else tensors | content["ema"], tokenizer)

    require(isinstance(content.get("params"), dict), f"{name} is not a checkpoint of an ELF model.")
    require(raw or content.get("ema_params1"), f"{name} holds no EMA. Ask for its raw weights with --raw_weights.")
    release = [authors.RELEASES[name]] if name in authors.RELEASES else []
    require(
        release or configs,
        f"{name} is in the authors' format, which does not say what model it holds. Add the experiment that "
        "describes it, such as --config owt/elf_b.",
    )
    settings = compose(release or configs)
    for kind, key in (Architecture, "model.network"), (Embedder, "model.embedder"), (Sampler, "sampler"):
        settings = with_defaults(kind, settings, key)
    tokenizer = Tokenizer.load(lookup(settings, "data.tokenizer") or T5_SMALL)
    tensors = authors.convert(content["params" if raw else "ema_params1"])
    return Weights(name, Description(settings, int(content.get("step", 0))), tensors, tokenizer, self_described=False)
