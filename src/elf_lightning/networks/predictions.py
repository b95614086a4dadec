"""What the denoise head predicts. The network converts it to clean x at its exit, and nothing else knows."""

from torch import Tensor

from elf_lightning.flow.path import MIN_GAP, NOISE_SCALE, gap, per_row
from elf_lightning.runtime.configurable import Configurable


class Prediction(Configurable):
    def to_clean(self, output: Tensor, z: Tensor, t: Tensor) -> Tensor:
        """x̂ from the head's (B, L, D) output, at the state `z` and one time per row."""
        raise NotImplementedError


class CleanPrediction(Prediction):
    """The paper's: the head predicts x."""

    def to_clean(self, output: Tensor, z: Tensor, t: Tensor) -> Tensor:
        return output


class VelocityPrediction(Prediction):
    """The head predicts v = (x − z) / gap(t)."""

    def to_clean(self, output: Tensor, z: Tensor, t: Tensor) -> Tensor:
        return z + per_row(gap(t)) * output


class NoisePrediction(Prediction):
    """The head predicts the ε of z = t·x + (1 − t)·2ε. The division by t has the floor that gap(t) has."""

    def to_clean(self, output: Tensor, z: Tensor, t: Tensor) -> Tensor:
        return (z - per_row(1 - t) * NOISE_SCALE * output) / per_row(t.clamp(min=MIN_GAP))
