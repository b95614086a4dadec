"""The values recorded from the authors' code, in our types."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from elf_lightning import Pipeline
from elf_lightning.core.batch import Batch
from elf_lightning.core.losses import mean_loss, means
from elf_lightning.flow.draws import Draws
from elf_lightning.tokenizer import SpecialIds
from elf_lightning.weights.authors import convert

T5_SPECIAL = SpecialIds(pad=0, eos=1, unk=2)
FOLDER = Path(__file__).parent / "reference"


def recorded(name):
    return load_file(FOLDER / f"{name}.safetensors")


def reference_pipeline(raw=False, device="cpu"):
    return Pipeline.from_pretrained(FOLDER / "checkpoint_7", FOLDER / "checkpoint_7.yaml", device, raw_weights=raw)


def error(ours, theirs):
    return ((ours.cpu() - theirs).norm() / theirs.norm()).item()


def batch_of(values, pairs=False):
    in_loss = ~values["is_source"] if pairs else values["is_valid"]
    index = torch.arange(len(in_loss))
    return Batch(values["tokens"], values["is_source"], values["is_valid"], in_loss, index, index)


def draws_of(values, device="cpu"):
    decode = values["decode"]
    return Draws(
        decode=decode,
        use_self_cond=values["use_self_cond"],
        drop_source=values.get("drop_source", torch.zeros_like(decode)),
        times=values["teacher_times"] if "teacher_times" in values else values["t"][:, None],
        guidance=values["guidance"],
        decode_level=values["decode_level"],
        noise=torch.where(decode[:, None, None], values["decode_noise"], values["noise"]).to(device),
    )


def assert_losses_and_gradients(network, losses, values, tolerance):
    for name, ours in means(losses).items():
        assert abs(ours / values[name].item() - 1) < tolerance, name
    mean_loss(losses).backward()
    theirs = convert({name.removeprefix("grad/"): g for name, g in values.items() if name.startswith("grad/")})
    ours = {name: parameter.grad for name, parameter in network.named_parameters()}
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert error(ours[name], theirs[name]) < tolerance, name
