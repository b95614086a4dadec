"""The command that began a run, so that the same command can continue it whatever ships by then."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from elf_lightning.settings.mappings import Settings, leaves, lookup, merge, select, without

#: The trainer's settings that belong to the experiment, not to the machine that ran it.
TRAINER_SETTINGS = tuple(f"trainer.{k}" for k in ("max_steps", "max_epochs", "val_check_interval", "log_every_n_steps"))
#: What a run carries along. Nothing of its machine: no devices, no folder, and no logger or callback to import.
PORTABLE = ("seed", "model", "data", "sampler", "ema", "checkpoints", "evaluation", "distill", *TRAINER_SETTINGS)
#: What a run that goes on keeps. A new one that starts from its weights has no first stage, and any precision.
OF_A_RUN = (*PORTABLE, "first_stage", "trainer.precision")


@dataclass(frozen=True)
class Command:
    """What a run stores of its command.

    Attributes:
        experiments: The shipped files that it read. None where they are not known, so that any setting outside
            `settings` counts as the user's.
        stated: The dotted keys that the user's own files and flags set.
        settings: What all that came to.
    """

    experiments: list[str] | None = None
    stated: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)

    def with_settings(self, settings: Settings) -> "Command":
        """A command whose experiments are not known keeps the few `settings` that its migration chose."""
        return self if self.experiments is None else replace(self, settings=settings)

    def continued(self, composed: Settings, chosen: list[str], scope: Sequence[str]) -> Settings:
        """A later command's `composed` settings, with this run's stored values back in place within `scope`.

        A key keeps its composed value if the user has `chosen` it now, or stated it then and so may have dropped it.
        """
        keys = [self._chosen_with(key, composed) for key in (*self.stated, *chosen)]
        stored = select(self.settings, *scope)
        stored = without(stored, *keys, *(key for key, _ in leaves(stored) if any(overlaps(key, k) for k in keys)))
        if self.experiments is not None:  # what a shipped file has come to say since is no part of this run
            carried = (key for section in scope for key in _keys_within(composed, section))
            composed = without(composed, *(key for key in carried if not any(overlaps(key, k) for k in keys)))
        return merge(composed, stored)

    def _chosen_with(self, key: str, composed: Settings) -> str:
        """Naming a class chooses its arguments too, unless it is the class that the run has."""
        slot = key.removesuffix(".class_path")
        before, now = lookup(self.settings, f"{slot}.class_path"), lookup(composed, slot)
        if before is None:
            return key
        return f"{slot}.class_path" if before == (now.get("class_path") if isinstance(now, dict) else now) else slot


def _keys_within(settings: Settings, key: str) -> Iterator[str]:
    """Those of mappings too, since one that is left empty would still switch its part on."""
    yield key
    if isinstance(part := lookup(settings, key), dict):
        for name in part:
            yield from _keys_within(settings, f"{key}.{name}")


def overlaps(key: str, other: str) -> bool:
    """Whether one dotted key is the other, or lies within it."""
    return f"{key}.".startswith(f"{other}.") or f"{other}.".startswith(f"{key}.")
