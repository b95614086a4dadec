import pytest
import torch

from elf_lightning.layers.attention import Attention


@pytest.mark.parametrize("mask", [None, "causal", torch.arange(50).view(2, 5, 5) % 3 > 0])
def test_training_in_bf16_on_a_cpu_attends_as_the_fused_kernel_does(mask):
    torch.manual_seed(0)
    attention, qkv = Attention(12, 2), torch.randn(3, 2, 5, 2, 6, requires_grad=True)
    ours, fused = (attention.attend(*qkv.to(dtype), mask).float() for dtype in (torch.bfloat16, torch.float32))
    gradients = (torch.autograd.grad(y.square().sum(), qkv)[0] for y in (ours, fused))
    for one, other in (ours, fused), gradients:
        assert (one - other).norm() < 0.02 * other.norm()
