"""Each option and callback of Lightning works as Lightning documents it, or is refused before the first step."""

import csv
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch import callbacks as shipped
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import ModelParallelStrategy
from lightning.pytorch.tuner import Tuner

from elf_lightning import ELF, EMA, Checkpoints, ElfError, load_experiment
from elf_lightning.training.optimizers import AdamW, Muon
from elf_lightning.training.schedule import Schedule
from tests.running import refusal
from tests.training.small import new_data, new_model, same_weights, trainer

pytestmark = pytest.mark.filterwarnings("ignore:The number of training batches", "ignore::UserWarning:lightning")


@pytest.fixture(scope="module")
def data():
    return new_data()


REFUSED = {
    "EMA": [
        {"callbacks": [shipped.WeightAveraging()]},
        {"callbacks": [shipped.EMAWeightAveraging()]},
        {"callbacks": [shipped.StochasticWeightAveraging(0.1)]},
    ],
    "micro_batch_size": [
        {"accumulate_grad_batches": 2},
        {"callbacks": [shipped.GradientAccumulationScheduler({0: 2})]},
        {"callbacks": [shipped.BatchSizeFinder()]},
    ],
    "max_gradient_norm": [{"gradient_clip_val": 1.0}],
    "small file": [{"overfit_batches": 1}],
    "loss_rows": [{"limit_val_batches": 0.5}, {"limit_test_batches": 0.5}],
    "renames weights": [{"callbacks": [shipped.ModelPruning("l1_unstructured")]}],
    "fine-tune": [{"callbacks": [shipped.BackboneFinetuning()]}],
    "ShardedStrategy": [{"strategy": ModelParallelStrategy()}],
    "32-true or bf16-mixed": [{"precision": "bf16-true"}],
}


@pytest.mark.parametrize(("advice", "options"), [(text, case) for text, cases in REFUSED.items() for case in cases])
def test_what_cannot_work_is_refused_with_what_to_use(data, advice, options):
    options = dict(options)
    with pytest.raises(ElfError, match=advice):
        trainer(*options.pop("callbacks", ()), max_steps=2, **options).fit(new_model(), data)


def test_an_experiments_trainer_is_held_to_the_same_table():
    with pytest.raises(ElfError, match="EMA"):
        load_experiment("quickstart").trainer(callbacks=[shipped.EMAWeightAveraging()])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trainer.strategy", "ddp_spawn"], "starts its own processes"),
        (["--trainer.callbacks", "[{class_path: LearningRateFinder}]"], "Tuner"),
        (["--trainer.limit_train_batches", 2], "max_steps"),
    ],
)
def test_a_command_refuses_what_only_works_from_python(flags, cause):
    assert cause in refusal("fit", "--config", "quickstart", "--config", "smoke", *flags)


@pytest.mark.parametrize("optimizer", [torch.optim.LBFGS, torch.optim.SparseAdam])
def test_an_optimizer_that_cannot_work_is_refused(optimizer):
    with pytest.raises(ElfError, match=optimizer.__name__):
        new_model(optimizer=optimizer)


def test_all_other_callbacks_and_options_change_no_bit(data):
    class Writer(shipped.BasePredictionWriter):
        def write_on_batch_end(self, _, __, texts, *___):
            Path("texts").write_text(str(len(texts)))

    working = [
        *(shipped.DeviceStatsMonitor(False), shipped.LearningRateMonitor("step"), shipped.SpikeDetection(), Writer()),
        *(shipped.ThroughputMonitor(len, window_size=2), shipped.OnExceptionCheckpoint("."), shipped.ModelSummary()),
        *(shipped.TQDMProgressBar(), shipped.Timer(), shipped.LambdaCallback(), shipped.ModelCheckpoint()),
        shipped.EarlyStopping("validation/loss", patience=9),
    ]
    plain, model = (new_model(schedule=Schedule(warmup_steps=4)) for _ in range(2))
    trainer(max_steps=5, barebones=True).fit(plain, data)
    options = {"reload_dataloaders_every_n_epochs": 1, "profiler": "simple", "min_epochs": 1, "limit_val_batches": 3}
    full = trainer(*working, max_steps=5, logger=CSVLogger("log", "", ""), log_every_n_steps=1, **options)
    full.fit(model, data)
    rows = list(csv.DictReader(Path("log/metrics.csv").read_text().splitlines()))
    ours, lightnings = ([float(row[name]) for row in rows if row[name]] for name in ("train/lr", "lr-Muon"))
    assert ours == pytest.approx(lightnings) and any(row["train/device/flops_per_sec"] for row in rows)
    assert same_weights(plain.state_dict(), model.state_dict())
    full.predict(model, new_data(2))
    assert Path("texts").read_text() == "1"


@pytest.mark.parametrize("limit", [2, 0.5])
def test_a_run_of_shortened_epochs_resumes_exactly(data, limit):
    unbroken, model, saver = new_model(), new_model(), shipped.ModelCheckpoint("saved", "{step}", save_top_k=-1)
    trainer(saver, max_epochs=4, limit_train_batches=limit).fit(unbroken, data)
    (resumed := trainer(max_epochs=4, limit_train_batches=limit)).fit(model, data, ckpt_path="saved/step=6.ckpt")
    assert resumed.global_step == 8 and same_weights(unbroken.state_dict(), model.state_dict())
    assert model.describe().cost == unbroken.describe().cost


def test_a_resume_refuses_what_the_run_depends_on(data):
    trainer(Checkpoints(), max_steps=1).fit(new_model(), data)
    for model, rows, callbacks, cause in (
        (new_model(), new_data(4), [], "data.batch_size: 5 → 4"),
        (new_model(seed=1), data, [], "seed: 0 → 1"),
        (new_model(optimizer=AdamW), data, [], "model.optimizer: Muon → AdamW"),
        (new_model(), data, [shipped.LearningRateFinder()], "LearningRateFinder"),
    ):
        with pytest.raises(ElfError, match=cause):
            trainer(*callbacks, max_steps=2).fit(model, rows, ckpt_path="checkpoints/last.ckpt")


def test_the_rate_finder_tries_its_rates_and_leaves_only_its_suggestion(data):
    model, tuned = new_model(optimizer=partial(Muon, adam_lr=0.001)), trainer(EMA(0.5), Checkpoints(), max_steps=2)
    finder = Tuner(tuned).lr_find(model, datamodule=data, min_lr=1e-5, num_training=13, early_stop_threshold=None)
    rates, losses = finder.results["lr"], torch.tensor(finder.results["loss"])
    assert rates[0] == 1e-5 and rates[-1] == pytest.approx(1) and losses.isfinite().all()
    tuned.fit(model, data)
    fresh = new_model(optimizer=partial(Muon, lr=finder.suggestion(), adam_lr=0.001 * finder.suggestion() / 0.002))
    trainer(EMA(0.5), max_steps=2, enable_checkpointing=False).fit(fresh, data)
    assert same_weights(fresh.state_dict(), model.state_dict())
    assert same_weights(fresh.average.tensors, model.average.tensors)
    assert ELF.load_from_checkpoint("checkpoints/last.ckpt").lr == finder.suggestion()


def test_a_scheduler_that_would_be_ignored_is_refused(data):
    model = new_model()
    make = model.configure_optimizers
    model.configure_optimizers = lambda: ([optimizer := make()], [torch.optim.lr_scheduler.StepLR(optimizer, 1)])
    with pytest.raises(ElfError, match="schedule"):
        trainer(max_steps=1).fit(model, data)
