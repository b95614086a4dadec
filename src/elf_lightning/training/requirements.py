"""What a Trainer must meet. The commands ask before any rank starts, and the module asks a plain Trainer."""

from lightning.pytorch import Trainer

from elf_lightning.runtime.errors import require


def require_known_precision(trainer: Trainer) -> None:
    require(
        trainer.precision in ("32-true", "bf16-mixed"),
        f"trainer.precision must be 32-true or bf16-mixed, not {trainer.precision}.",
    )


def require_a_row_for_each_rank(trainer: Trainer, batch_size: int) -> None:
    require(
        trainer.world_size <= batch_size,
        f"A batch of {batch_size} rows cannot be shared by {trainer.world_size} devices.",
    )
