"""The paper's Muon with Adam for the rest, and AdamW. Both work on whole and on sharded weights."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, distributed

from elf_lightning.core.ranks import rank_and_count
from elf_lightning.runtime.errors import require_at_least, require_positive, require_within
from elf_lightning.training.newton_schulz import orthogonalise
from elf_lightning.training.shards import local, map_whole

NamedParameters = Iterable[tuple[str, Tensor]]
#: The key under which a parameter group names the matrices that are looked up by token. They suit Adam, not Muon.
TOKEN_TABLES = "token_tables"


class GuardedOptimizer(torch.optim.Optimizer):
    """An optimizer of one group, whose step can be voided without the host having to wait for the verdict.

    Where `healthy` is a false tensor and the gradients are zero, a step changes neither weights nor moments.
    """

    healthy: Tensor | None = None
    _taken = torch.ones(())

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            result = closure() if closure else None
        (group,) = self.param_groups
        named = {n: p for n, p in zip(group["param_names"], group["params"], strict=True) if p.grad is not None}
        group["step"] = group.get("step", 0) + 1
        self._taken = torch.ones((), device=group["params"][0].device) if self.healthy is None else self.healthy.float()
        self.update(named, group)
        return result

    def update(self, named: dict[str, Tensor], group: dict[str, Any]) -> None:
        raise NotImplementedError

    def moments(self, name: str, parameters: list[Tensor], beta: float, squared: bool = False) -> list[Tensor]:
        """m ← β·m + (1 − β)·g, or with g², on this rank's shards."""
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        moments, gradients = [local(self.state[p][name]) for p in parameters], _gradients(parameters)
        torch._foreach_mul_(moments, 1 - (1 - beta) * self._taken)
        if squared:
            torch._foreach_addcmul_(moments, gradients, gradients, 1 - beta)
        else:
            torch._foreach_add_(moments, gradients, alpha=1 - beta)
        return moments

    def adam(self, parameters: list[Tensor], directions: list[Tensor], beta: float, n: int, lr: float) -> None:
        """Step along `directions`, divided by the root of the second moment."""
        roots = torch._foreach_div(self.moments("variance", parameters, beta, squared=True), 1 - beta**n)
        torch._foreach_sqrt_(roots)
        torch._foreach_add_(roots, 1e-8)
        torch._foreach_mul_(directions, self._taken)
        torch._foreach_addcdiv_([local(p) for p in parameters], directions, roots, -lr)


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [local(p.grad) for p in parameters if p.grad is not None]


class Muon(GuardedOptimizer):
    """Muon for every matrix and Adam for all else, both with bias-corrected Nesterov momentum.

    Args:
        lr: Peak learning rate.
        adam_lr: Peak rate of the weights that Adam trains. Unset, it is `lr`.
        adam_for_unembedding: Train the unembedding with Adam, which suits short runs. The paper uses Muon.
    """

    adam_beta2, weight_decay = 0.999, 0.0

    def __init__(
        self,
        params: NamedParameters,
        lr: float = 0.002,
        adam_lr: float | None = None,
        adam_for_unembedding: bool = False,
    ) -> None:
        require_positive(lr=lr, adam_lr=adam_lr)
        super().__init__(params, {"lr": lr, "adam_ratio": (adam_lr or lr) / lr})
        self.adam_for_unembedding = adam_for_unembedding

    def update(self, named: dict[str, Tensor], group: dict[str, Any]) -> None:
        n, lr = group["step"], group["lr"]
        matrices: dict[torch.Size, list[Tensor]] = defaultdict(list)
        others = []
        tables = [*group.get(TOKEN_TABLES, ()), *(["unembedding.weight"] if self.adam_for_unembedding else [])]
        for name, parameter in named.items():
            if parameter.dim() == 2 and name not in tables:
                matrices[parameter.shape].append(parameter)
            else:
                others.append(parameter)
        if others:
            self.adam(others, self._nesterov(others, 0.9, n), self.adam_beta2, n, lr * group["adam_ratio"])

        ranks = rank_and_count()[1]
        for (fan_out, fan_in), alike in matrices.items():
            size = ranks * (1 if alike[0].is_cpu else max(1, 16 // ranks))  # bounds the whole matrices held at once
            for start in range(0, len(alike), size):
                parameters = alike[start : start + size]
                steps = map_whole(orthogonalise, torch.stack(self._nesterov(parameters, 0.95, n)), parameters[0])
                scale = self._taken * (-lr * self.step_scale(fan_out, fan_in))
                for parameter, step in zip(parameters, steps, strict=True):
                    if self.weight_decay:
                        local(parameter).mul_(1 - lr * self.weight_decay * self._taken)
                    local(parameter).addcmul_(step, scale)

    def step_scale(self, fan_out: int, fan_in: int) -> float:
        return max(1, fan_out / fan_in) ** 0.5

    def _nesterov(self, parameters: list[Tensor], beta: float, n: int) -> list[Tensor]:
        """u = β·m / (1 − β^(n+1)) + (1 − β)·g / (1 − β^n)."""
        directions = torch._foreach_mul(self.moments("momentum", parameters, beta), beta / (1 - beta ** (n + 1)))
        torch._foreach_add_(directions, _gradients(parameters), alpha=(1 - beta) / (1 - beta**n))
        return list(directions)


class MuonW(Muon):
    """ReLF's Muon: its matrices decay, and their steps are about as large as Adam's, so that one rate serves both.

    Args:
        weight_decay: Decoupled weight decay of the matrices that Muon trains.
    """

    adam_beta2 = 0.99

    def __init__(
        self,
        params: NamedParameters,
        lr: float = 3e-4,
        adam_lr: float | None = None,
        adam_for_unembedding: bool = True,
        weight_decay: float = 0.02,
    ) -> None:
        require_at_least(0, weight_decay=weight_decay)
        super().__init__(params, lr, adam_lr, adam_for_unembedding)
        self.weight_decay = weight_decay

    def step_scale(self, fan_out: int, fan_in: int) -> float:
        return 0.2 * max(fan_out, fan_in) ** 0.5


class AdamW(GuardedOptimizer):
    """AdamW for all weights, at the settings of the paper's ablation.

    Args:
        lr: Peak learning rate.
        beta1: Decay of the first moment.
        beta2: Decay of the second moment.
        weight_decay: Decoupled weight decay.
    """

    def __init__(
        self,
        params: NamedParameters,
        lr: float = 1e-4,
        beta1: float = 0.9,
        beta2: float = 0.95,
        weight_decay: float = 0,
    ) -> None:
        require_positive(lr=lr)
        require_within(0, 0.99999, beta1=beta1, beta2=beta2)
        require_at_least(0, weight_decay=weight_decay)
        super().__init__(params, {"lr": lr, "betas": (beta1, beta2), "weight_decay": weight_decay})

    def update(self, named: dict[str, Tensor], group: dict[str, Any]) -> None:
        parameters, n, (beta1, beta2) = list(named.values()), group["step"], group["betas"]
        if group["weight_decay"]:
            torch._foreach_mul_([local(p) for p in parameters], 1 - group["lr"] * group["weight_decay"] * self._taken)
        directions = torch._foreach_div(self.moments("momentum", parameters, beta1), 1 - beta1**n)
        self.adam(parameters, list(directions), beta2, n, group["lr"])


def skip_unless(healthy: Tensor, optimizer: torch.optim.Optimizer) -> None:
    """Make the next step change nothing unless `healthy`. Only an optimizer that is not ours waits for the verdict."""
    if isinstance(optimizer, GuardedOptimizer):
        optimizer.healthy = healthy
    elif not healthy:
        optimizer.zero_grad(set_to_none=True)  # torch's optimizers pass over a weight without a gradient


@torch.no_grad()
def normalise_gradients(parameters: Iterable[Tensor], factor: Tensor, loss: Tensor, max_norm: float) -> Tensor:
    """Multiply the gradients by `factor`, clip their global norm, and return the norm before clipping.

    If the loss or a gradient is not finite, all gradients become zero and the norm is not finite.
    """
    parameters = list(parameters)
    gradients = _gradients(parameters)
    squares = torch.stack(torch._foreach_norm(gradients)).square().sum()
    if local(parameters[0]) is not parameters[0]:
        distributed.all_reduce(squares)
    norm = torch.where(loss.isfinite(), squares.sqrt() * factor, torch.nan)
    for gradient in gradients:
        gradient.nan_to_num_(0, 0, 0)
    torch._foreach_mul_(gradients, (factor * (max_norm / (norm + 1e-6)).clamp(max=1)).nan_to_num(0))
    return norm
