"""Loading a pretrained model as a frozen encoder that can read every token of its lossless tokenizer."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from elf_lightning.layers.linear import use_fast_products
from elf_lightning.runtime.errors import ElfError, first_line, require
from elf_lightning.runtime.hub import load_from_hub
from elf_lightning.tokenizer import Tokenizer

#: How far another spelling of a token, such as a capitalised one, lies from it, in the table's standard deviations.
_RESPELLING_DISTANCE = 0.5


class Pretrained:
    """The first `layer` blocks of a model, or all. Each part is loaded when it is first needed."""

    def __init__(self, name: str, layer: int | None) -> None:
        self.name, self.layer = name, layer
        self._has_new_tokens = False

    def _load(self, load: Any, *arguments: Any, **options: Any) -> Any:
        from transformers.utils import logging

        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # it would list the weights of each head and block that is left out
        try:
            return load(*arguments, trust_remote_code=False, **options)
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise ElfError(f"Cannot load the encoder '{self.name}': {first_line(error)}") from error
        finally:
            logging.set_verbosity(verbosity)

    @cached_property
    def _whole_config(self) -> Any:
        from transformers import AutoConfig

        config = self._load(load_from_hub, AutoConfig.from_pretrained, self.name)
        encoder = _encoder_config(config)
        require(
            {"vocab_size", "num_hidden_layers"} <= {*encoder.to_dict(), *encoder.attribute_map},
            f"'{self.name}' is a {config.model_type} model, which is no text encoder.",
        )
        if self.layer is not None:
            depth = encoder.num_hidden_layers
            require(self.layer <= depth, f"layer is {self.layer}, but the encoder '{self.name}' has {depth} blocks.")
            encoder.num_hidden_layers = self.layer
        encoder.use_cache = False
        return config

    @property
    def config(self) -> Any:
        return _encoder_config(self._whole_config)

    @property
    def width(self) -> int:
        """Of its outputs. An OPT may project them down from its blocks' width."""
        return getattr(self.config, "word_embed_proj_dim", self.config.hidden_size)

    @property
    def is_t5(self) -> bool:
        return self.config.model_type in ("t5", "mt5", "umt5")

    @property
    def _auto_class(self) -> Any:
        from transformers import AutoModel, AutoModelForTextEncoding

        return AutoModelForTextEncoding if self.is_t5 else AutoModel

    def _encoder_of(self, model: Any) -> Any:
        return model.get_encoder() if self.is_t5 or self._whole_config.is_encoder_decoder else model

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.name)

    @cached_property
    def skeleton(self) -> Any:
        """The model without its weights, which says what the config leaves to the code."""
        with torch.device("meta"):
            return self._encoder_of(self._load(self._auto_class.from_config, self._whole_config))

    @cached_property
    def dense_weights(self) -> int:
        """The weights that every position is multiplied by."""
        layers = [layer for name, layer in self.skeleton.named_modules() if "pooler" not in name]
        weights = (w for layer in layers if not isinstance(layer, nn.Embedding) for w in layer.parameters(False))
        return sum(weight.numel() for weight in weights if weight.ndim == 2)

    @cached_property
    def positions(self) -> range | None:
        """The position ids that it knows, or None where it has no limit. A RoBERTa counts from its pad token's id."""
        if self.is_t5 or not (end := getattr(self.config, "max_position_embeddings", None)) or end < 0:
            return None
        if self.config.is_encoder_decoder:  # a BART takes no position ids, so the start token needs one of its own
            return range(end - 1)
        tables = [layer for name, layer in self.skeleton.named_modules() if name.endswith(".position_embeddings")]
        return range(next((table.padding_idx + 1 for table in tables if table.padding_idx is not None), 0), end)

    @cached_property
    def model(self) -> Any:
        options = {"config": self._whole_config, "dtype": torch.float32, "output_loading_info": True}
        whole, loaded = self._load(load_from_hub, self._auto_class.from_pretrained, self.name, **options)
        missing = sorted(key for key in loaded["missing_keys"] if "pooler" not in key)
        require(not missing, f"The encoder '{self.name}' lacks weights, such as {missing[:1]}.")
        model = self._encoder_of(whole).eval().requires_grad_(False)
        table = model.get_input_embeddings()
        require(
            self.tokenizer.stated_size <= len(table.weight),
            f"The encoder '{self.name}' has {len(table.weight):,} tokens, fewer than its own tokenizer.",
        )
        use_fast_products(model)
        return model

    def model_for(self, tokens: Tensor, device: torch.device) -> Any:
        """The model on that device, with a row for each of these tokens and for the special ones.

        On a CPU, new tokens get their rows only once one of them turns up, since that reads and copies the whole table.
        """
        model, tokenizer = self.model, self.tokenizer
        if not self._has_new_tokens and (
            device.type != "cpu" or max(int(tokens.max()), *tokenizer.special) >= tokenizer.stated_size
        ):
            table = model.get_input_embeddings()
            table.weight = nn.Parameter(_with_new_tokens(table.weight, tokenizer), requires_grad=False)
            self._has_new_tokens = True
        return model if model.device == device else model.to(device)


def _encoder_config(config: Any) -> Any:
    """A T5Gemma describes its encoder and its decoder apart."""
    return config.encoder if "encoder" in config.sub_configs else config


def _with_new_tokens(table: Tensor, tokenizer: Tokenizer) -> Tensor:
    """New tokens get Gaussian rows with the table's mean and spread. Stored models depend on these very values."""
    known, pieces = table[: tokenizer.stated_size], tokenizer.lossless().pieces
    spread, mean = torch.std_mean(known, 0)

    def noise(seed: int) -> Tensor:  # numpy's legacy stream is frozen
        return spread * torch.from_numpy(np.random.RandomState(seed).randn(len(spread))).float()

    rows, respelled = [], _RESPELLING_DISTANCE * noise(0)
    for piece, token in list(pieces.items())[len(known) :]:
        usual = min(pieces.get(piece.lower(), token), pieces.get(piece.strip(), token))
        rows.append(known[usual] + respelled if usual < len(known) else mean + noise(token))
    return torch.cat([known, torch.stack(rows)]) if rows else known
