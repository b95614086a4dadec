"""A whole training job: its first stage, if it has one, and then the model."""

from elf_lightning.settings.classes import parameters
from elf_lightning.settings.mappings import merge, without
from elf_lightning.stages.experiment import Experiment
from elf_lightning.stages.folders import owning
from elf_lightning.stages.job import Job
from elf_lightning.stages.stage import Stage
from elf_lightning.weights import checkpoints
from elf_lightning.weights.loader import load_weights


def train(job: Job) -> Stage:
    """Train, fine-tune or continue."""
    with owning(folder := job.folder):
        start, checkpoint = (None, job.model) if job.ckpt_path else (job.model, None)
        experiment = job.experiment()
        stage, first = Stage(experiment, folder), folder / "first_stage"
        family = experiment.model.family
        if (experiment.first_stage or family.pretraining) and job.model is None:
            if checkpoints.latest(folder / checkpoints.FOLDER) is None:  # once the second has begun, the first is final
                stage.generation.load_judge(experiment.data.layout.has_source)  # a bad one should not wait
                with owning(first):
                    Stage(first_stage_of(experiment), first).fit()
                if family.pretraining:  # from here on, the checkpoints carry what it needs of them
                    family.build_on(load_weights(first).tensors)
            start = load_weights(first) if first.exists() and not family.pretraining else None
        stage.fit(start, checkpoint)
    return stage


def first_stage_of(experiment: Experiment) -> Experiment:
    changes = merge({"first_stage": None, "evaluation": {"num_samples": 0}}, experiment.first_stage or {})
    settings, family = experiment.settings, experiment.model.family
    if family.pretraining:  # another family shares the module's settings, such as the optimizer, and none of this one's
        shared = without(settings["model"], "class_path", *parameters(type(family)))
        settings = without(settings, "model", "sampler", "distill", "evaluation") | {"model": shared}
        changes = merge(changes, {"model": family.pretraining})
    first, most = experiment.with_settings(merge(settings, changes)), experiment.trainer_options["max_steps"]
    return first.changed({"trainer": {"max_steps": most}}) if 0 < most < first.trainer_options["max_steps"] else first
