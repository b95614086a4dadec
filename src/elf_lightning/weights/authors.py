"""The checkpoints of the authors' PyTorch code."""

import re
from collections.abc import Iterable

from torch import Tensor

OWNER = "embedded-language-flows"
#: Their files state neither the head count, the length nor the task, so each release has its experiment.
RELEASES = {
    f"{OWNER}/ELF-B-owt-torch": "owt/elf_b",
    f"{OWNER}/ELF-M-owt-torch": "owt/elf_m",
    f"{OWNER}/ELF-L-owt-torch": "owt/elf_l",
    f"{OWNER}/ELF-B-de-en-torch": "wmt14/elf_b",
    f"{OWNER}/ELF-B-xsum-torch": "xsum/elf_b",
    f"{OWNER}/ELF-B-PD-owt-torch": "distill/owt_elf_b_student",
}
#: What holds for all their files, whichever experiment describes them.
SETTINGS = {"data": {"lossless": False}, "model": {"prompt_share": 0.0}}

_RENAMED = {
    "_orig_mod.": "",
    "self_cond_proj": "inputs.merge",
    "text_proj.proj1": "inputs.narrow",
    "text_proj.proj2": "inputs.widen",
    "t_embedder": "conditioning.time",
    "self_cond_cfg_embedder": "conditioning.guidance",
    "mlp_0": "first",
    "mlp_2": "second",
    "t_emb_tokens": "conditioning.time_tokens",
    "self_cond_cfg_tokens": "conditioning.guidance_tokens",
    "mode_tokens": "conditioning.mode_tokens",
    "norm1": "attention_norm",
    "norm2": "mlp_norm",
    "attn.proj": "attention.out",
    "attn": "attention",
    "w12": "up",
    "w3": "down",
    "final_layer.norm_final": "denoise_norm",
    "final_layer.linear": "denoise_head",
    "proj_kernel": "decoder.head.weight",
    "proj_bias": "decoder.head.bias",
    "unembed_kernel": "unembedding.weight",
    "unembed_bias": "unembedding.bias",
}
_THEIR_NAMES = re.compile("|".join(map(re.escape, _RENAMED)))


def convert(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Their names to ours, and their two (in, out) kernels to Linear weights."""
    return {
        _THEIR_NAMES.sub(lambda part: _RENAMED[part[0]], name): t.T.contiguous() if name.endswith("_kernel") else t
        for name, t in tensors.items()
    }


def newest(files: Iterable[str]) -> str | None:
    """Of the files named `checkpoint_<step>`, the one with the highest step."""
    steps = {file: int(match[1]) for file in files if (match := re.fullmatch(r"(?:.*/)?checkpoint_(\d+)", file))}
    return max(steps, key=steps.__getitem__, default=None)
