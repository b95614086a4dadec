"""The one loader behind `--weights`, `--ckpt_path` and `Pipeline.from_pretrained`."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file

from elf_lightning import families
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.hub import load_from_hub
from elf_lightning.settings.classes import load_shipped
from elf_lightning.settings.mappings import leaves, merge
from elf_lightning.settings.recipe import Recipe, find_family
from elf_lightning.tokenizer import Tokenizer
from elf_lightning.weights import authors, checkpoints
from elf_lightning.weights.description import Description
from elf_lightning.weights.export import CONFIG, TENSORS, TOKENIZER
from elf_lightning.weights.model import Weights

#: After a run's folder, it names the run's `best.ckpt`.
BEST_SUFFIX = ":best"


def load_weights(name: str | Path, configs: Sequence[str] = (), raw: bool = False) -> Weights:
    """Read a checkpoint, a run's folder, an export, a hub model, or one of the authors' checkpoints.

    Args:
        name: Which. `RUN:best` is a run's best checkpoint.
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
    if name.endswith(BEST_SUFFIX) and not path.exists():
        return _best_of(name.removesuffix(BEST_SUFFIX))
    if not path.exists():
        on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@.+)?", name) and path.suffix != ".ckpt"
        require(on_hub and not Path(path.parts[0]).is_dir(), f"{name} does not exist.")
        path = _download(name)
    if path.name == TENSORS:
        return path.parent
    if path.is_file() or (path / TENSORS).exists():
        return path
    path = path if checkpoints.latest(path / "checkpoints") else checkpoints.last_student(path)
    theirs = authors.newest(file.as_posix() for file in path.rglob("checkpoint_*") if file.is_file())
    newest = checkpoints.latest(path / "checkpoints") or checkpoints.latest(path) or theirs
    if newest is None:
        raise ElfError(f"{name} holds neither a checkpoint nor {TENSORS}.")
    return Path(newest)


def run_of(name: str) -> Path | None:
    """The folder of the run on this machine that these weights belong to."""
    if not any(Path(local).expanduser().exists() for local in (name, name.removesuffix(BEST_SUFFIX))):
        return None
    folder = locate(name).absolute().parent
    return folder.parent if folder.name == checkpoints.FOLDER else None


def _best_of(name: str) -> Path:
    run = run_of(name) if name and Path(name).expanduser().is_dir() else None
    if run is None:
        raise ElfError(f"{BEST_SUFFIX} goes after a run's folder, and '{name}' is none.")
    best = run / checkpoints.FOLDER / checkpoints.BEST
    require(
        best.is_file(),
        f"{name} has no {checkpoints.BEST}: its training ranked no step whose samples had not collapsed. "
        f"Without {BEST_SUFFIX}, you get its last checkpoint.",
    )
    return best


def _download(name: str) -> Path:
    repository, _, revision = name.partition("@")
    options: dict[str, Any] = {"revision": revision} if revision else {}
    try:
        return load_from_hub(_snapshot, repository, **options)
    except Exception as error:  # the hub client's errors share no narrower type
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise ElfError(
            f"'{name}' is no local path, is not in the hub's cache, and cannot be downloaded: {cause}"
        ) from error


def _snapshot(repository: str, local_files_only: bool, **options: Any) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    if local_files_only:
        folder = Path(snapshot_download(repository, local_files_only=True, allow_patterns=[], **options))
        # A failed download leaves a folder too.
        require((folder / TENSORS).exists() or any(folder.rglob("checkpoint_*")), f"{folder} holds no weights.")
        return folder
    files = HfApi().list_repo_files(repository, **options)
    newest = authors.newest(files)
    wanted = [newest] if newest and TENSORS not in files else [CONFIG, TENSORS, TOKENIZER]
    return Path(snapshot_download(repository, allow_patterns=wanted, **options))


def _read_export(name: str, folder: Path) -> Weights:
    try:
        description = Description.from_json((folder / CONFIG).read_text(encoding="utf-8-sig"), name)
        return Weights(name, description, load_file(folder / TENSORS), Tokenizer.load(str(folder)))
    except (SafetensorError, UnicodeDecodeError) as error:
        raise ElfError(f"The export {name} is truncated or damaged: {first_line(error)}") from error
    except FileNotFoundError as error:
        raise ElfError(f"The export {name} is incomplete: {first_line(error)}") from error


def weights_in(checkpoint: dict[str, Any], name: str, raw: bool = False) -> Weights:
    """The weights in the content of one of our checkpoints."""
    description = Description.from_json(checkpoint["elf"], name)
    tensors = {key.removeprefix("network."): tensor for key, tensor in checkpoint["state_dict"].items()}
    tensors |= checkpoint.get("frozen", {})  # format 1 has none
    tokenizer = checkpoints.unpack_tokenizer(checkpoint["tokenizer"])
    return Weights(name, description, tensors if raw else tensors | checkpoint["ema"], tokenizer)


def _read_checkpoint(name: str, path: Path, configs: Sequence[str], raw: bool) -> Weights:
    content = checkpoints.read(path)
    if "elf" in content:
        return weights_in(content, name, raw)
    require(isinstance(content.get("params"), dict), f"{name} is not a checkpoint of an ELF model.")
    require(raw or content.get("ema_params1"), f"{name} holds no EMA. Ask for its raw weights with --raw_weights.")
    release = authors.RELEASES.get(name.partition("@")[0])
    require(
        release or configs,
        f"{name} is in the authors' format, which does not say what model it holds. Add the experiment that "
        "describes it, such as --config owt/elf_b.",
    )
    from elf_lightning.data.loading import RowDataModule  # it imports Lightning, which generating does not need

    load_shipped()
    recipe = Recipe([release] if release else configs, list(leaves(authors.SETTINGS)))
    settings = recipe.compose(find_family(families.DEFAULT, recipe.parser))
    data, data_settings = recipe.parser.parse(RowDataModule, settings["data"], "data")
    settings = merge(settings, {"data": data_settings, "model": {"network": {}}})
    description = Description(settings, families.DEFAULT, asdict(data.layout), int(content.get("step", 0)))
    tensors = authors.convert(content["params" if raw else "ema_params1"])
    return Weights(name, description, tensors, data.tokenizer, self_described=False)
