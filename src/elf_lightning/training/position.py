"""Where a checkpoint stands in Lightning's loops."""

from typing import Any


def place_at_step(checkpoint: dict[str, Any], steps_per_epoch: int) -> None:
    """Rewrite the loops' counters from the step alone, as if the checkpoint had been saved just after that step.

    Lightning's own depend on the hook that saved them, and some of them repeat or skip a batch or an epoch.
    """
    step = checkpoint["global_step"]
    if not step or "loops" not in checkpoint:
        return
    epoch, batch = divmod(step, steps_per_epoch)

    def counted(ready: int, processed: int, completed: int) -> dict[str, int]:
        return {"ready": ready, "started": processed, "processed": processed, "completed": completed}

    def batches(total: int, current: int, unfinished: int) -> dict[str, Any]:
        counts = {"total": total, "current": current}
        return {name: counted(n, n, n - unfinished) for name, n in counts.items()} | {"is_last_batch": False}

    loop = checkpoint["loops"]["fit_loop"]
    loop["epoch_progress"] = {name: counted(epoch + 1, epoch, epoch) for name in ("total", "current")}
    loop["epoch_loop.batch_progress"] = batches(step, batch, unfinished=1)
    loop["epoch_loop.val_loop.batch_progress"] = batches(0, 0, unfinished=0)
    loop["epoch_loop.state_dict"] = {"_batches_that_stepped": step - 1}
