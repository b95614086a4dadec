"""The dual-mode transformer, its exchangeable parts, and the embedders."""

from elf_lightning.networks.conditioning import AdaLNZero, Conditioning, ControlTokens
from elf_lightning.networks.decoders import Decoder, SeparateDecoder, SharedDecoder
from elf_lightning.networks.embedders import Embedder
from elf_lightning.networks.embedders.pretrained import T5Encoder, T5TokenTable
from elf_lightning.networks.embedders.tables import GaussianTable, LearnedTable
from elf_lightning.networks.inputs import Inputs, SelfConditioned, StateOnly
from elf_lightning.networks.predictions import CleanPrediction, NoisePrediction, Prediction, VelocityPrediction
from elf_lightning.networks.sizes import Sizes
from elf_lightning.networks.transformer import Architecture, Network

__all__ = [
    "AdaLNZero",
    "Architecture",
    "CleanPrediction",
    "Conditioning",
    "ControlTokens",
    "Decoder",
    "Embedder",
    "GaussianTable",
    "Inputs",
    "LearnedTable",
    "Network",
    "NoisePrediction",
    "Prediction",
    "SelfConditioned",
    "SeparateDecoder",
    "SharedDecoder",
    "Sizes",
    "StateOnly",
    "T5Encoder",
    "T5TokenTable",
    "VelocityPrediction",
]
