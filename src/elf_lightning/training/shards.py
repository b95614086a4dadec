"""Moving between whole tensors and the shards that FSDP keeps. Each function is the identity on a plain tensor."""

from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor


def local(tensor: Tensor) -> Tensor:
    """This rank's part, sharing its memory."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    """All of it. Every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def split_like(full: Tensor, model: Tensor) -> Tensor:
    """`full`, which every rank holds, on the device and in the shards of `model`."""
    full = full.to(model.device)
    if isinstance(model, DTensor):
        return distribute_tensor(full, model.device_mesh, model.placements, src_data_rank=None)
    return full
