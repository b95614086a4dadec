"""The library under Lightning's own Trainer, callbacks and loggers."""

import csv
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader

from elf_lightning import ELF, EMA, Checkpoints, ElfError, Generation, PairDataModule, Pipeline, Sampler
from elf_lightning import StepProgressBar as Bar
from elf_lightning import Throughput as Speed
from elf_lightning.flow import Objective
from tests.faults import NotFinite
from tests.running import NO_SAMPLES, checkpoint, elf, fit, records
from tests.training.ranks import on_two_ranks
from tests.training.small import TABLE, new_model, same_weights, trainer

pytestmark = [
    pytest.mark.filterwarnings("ignore:The number of training batches"),
    pytest.mark.usefixtures("no_pictures"),
]


@pytest.fixture(scope="module")
def data(files):
    """An epoch has 4 steps."""
    train, validation = (records(files / f"{split}.jsonl") for split in ("train", "validation"))
    return PairDataModule(train=train, validation=validation, length=32, batch_size=5)


def test_a_plain_checkpoint_opens_everywhere_with_its_average(data, files):
    model, best = new_model(), ModelCheckpoint("saved", monitor="validation/loss")
    own = trainer(EMA(0.5), best, max_epochs=2)
    own.fit(model, data)
    loaded = ELF.load_from_checkpoint(best.best_model_path)
    assert same_weights(torch.load(best.best_model_path)["ema"], loaded.network.state_dict())
    for result in own.validate(loaded, data), own.validate(new_model(), data, ckpt_path=best.best_model_path):
        assert result[0]["validation/loss"] == pytest.approx(best.best_model_score.item())
    pipeline, sources = Pipeline.from_pretrained(best.best_model_path), [s for s, _ in data.rows("test").texts()]
    assert pipeline.sampler == Sampler(steps=2, gamma=0.0, guidance=1.0, source_guidance=2.0)
    for loader in data, DataLoader(sources, batch_size=3):
        assert [text for batch in own.predict(loaded, loader) for text in batch] == pipeline(sources)
    assert sources[0] not in torch.load(best.best_model_path)["elf"]
    elf("test", "--weights", best.best_model_path, "--data.test", files / "validation.jsonl")
    assert '"bleu"' in next(Path("runs").glob("*/metrics.json")).read_text()


@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_steps": 12}])
@pytest.mark.parametrize(
    "when", [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}, {"save_on_train_epoch_end": False}]
)
def test_a_run_continues_to_the_same_bits_from_whichever_hook_saved_it(data, limit, when):
    unbroken = new_model()
    trainer(EMA(0.5), ModelCheckpoint("saved", "{step}", save_top_k=-1, **when), **limit).fit(unbroken, data)
    for step in (4, 6) if "every_n_train_steps" in when else (4,):
        model, logger = new_model(), CSVLogger(f"log{step}", "", "")
        again = trainer(EMA(0.5), logger=logger, log_every_n_steps=2, enable_checkpointing=False, **limit)
        again.fit(model, data, ckpt_path=f"saved/step={step}.ckpt")
        assert same_weights(unbroken.state_dict(), model.state_dict())
        assert same_weights(unbroken.average.tensors, model.average.tensors)
        rows = list(csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines()))
        assert [int(row["step"]) for row in rows if row["train/loss"]] == list(range(step + 2, 13, 2))
        assert [int(row["step"]) for row in rows if row["validation/loss"]] == [8, 12]
    assert "max_gradient_norm" in Path(logger.log_dir, "hparams.yaml").read_text()


def test_a_trainer_that_is_given_more_epochs_keeps_the_average(data):
    model, twice = new_model(), trainer(EMA(1.0, warmup=False), max_epochs=1)
    twice.fit(model, data)
    initial = {name: tensor.clone() for name, tensor in model.average.tensors.items()}
    twice.fit_loop.max_epochs = 2
    twice.fit(model, data)
    assert twice.global_step == 8 and same_weights(initial, model.average.tensors)


def test_a_second_trainer_fine_tunes_and_the_model_says_so(data):
    trainer(max_steps=2).fit(model := new_model(), data)
    first = model.describe()
    trainer(max_steps=1).fit(model, data)
    assert model.describe().origin and model.describe().cost["earlier_operations"] == first.cost["operations"]


@pytest.mark.parametrize("make", [EMA, Checkpoints, partial(Generation, num_samples=2), Speed, Bar])
def test_each_callback_works_alone_and_outside_the_main_thread(data, make):
    own, model = trainer(make(), max_steps=2), new_model()
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(own.fit, model, data).result()
        assert elsewhere.submit(own.test, model, data, verbose=False).result()[0]["test/loss"] > 0
    assert own.global_step == 2


def test_early_stopping_on_the_samples_saves_and_evaluates_the_last_step(data):
    generation = Generation(num_samples=2)
    own = trainer(Checkpoints(), generation, EarlyStopping("samples/bleu", 999, 2, mode="max"), max_epochs=9)
    own.fit(new_model(), data)
    assert own.global_step == generation.report.step == checkpoint(".")["global_step"] == 12
    assert trainer(generation).validate(own.lightning_module, data)[0]["samples/passes"] == 5


def test_a_second_run_does_not_overwrite_the_checkpoints_of_the_first(data):
    trainer(Checkpoints(), max_steps=3).fit(new_model(), data)
    with pytest.raises(ElfError, match="belongs to another run"):
        trainer(Checkpoints(), max_steps=2).fit(new_model(), data)
    assert checkpoint(".")["global_step"] == 3


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, partial(torch.optim.AdamW, weight_decay=0.5)])
def test_any_optimizer_skips_a_step_that_is_not_finite(data, optimizer):
    class Keep(Callback):
        def on_train_batch_end(self, _, model, *__):
            kept.append({name: tensor.clone() for name, tensor in model.state_dict().items()})

    kept = []
    with pytest.warns(UserWarning, match="Step 3 was skipped"):
        trainer(Keep(), NotFinite(3, 3), max_steps=4).fit(new_model(optimizer=optimizer), data)
    assert [same_weights(*kept[i : i + 2]) for i in range(3)] == [False, True, False]


class Weighted(Objective):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.rand(1))

    def forward(self, *arguments):
        losses = super().forward(*arguments)
        return {name: (loss * self.log_scale[0].exp(), weight) for name, (loss, weight) in losses.items()}


def test_an_objectives_own_weight_trains_saves_and_resumes(jobs):
    job = [*jobs["pairs"], "--model.objective", f"{__name__}.Weighted", *NO_SAMPLES, *TABLE]
    initial = checkpoint(fit("run", *job, "--trainer.max_steps", 1))["state_dict"]["network.objective.log_scale"]
    resumed, unbroken = (checkpoint(fit(name, *job))["state_dict"] for name in ("run", "unbroken"))
    assert resumed["network.objective.log_scale"] != initial and same_weights(resumed, unbroken)
    assert len(Pipeline.from_pretrained("run")("ein Hund")) == 1


def test_lightnings_callbacks_and_a_second_logger_work_on_two_ranks(jobs):
    Path("mine.yaml").write_text("""
trainer:
  max_steps: 99
  logger: [{class_path: CSVLogger, save_dir: csv}, {class_path: TensorBoardLogger, save_dir: board}]
  callbacks:
    - {class_path: EarlyStopping, monitor: validation/loss, min_delta: 99, patience: 1}
    - {class_path: ModelCheckpoint, monitor: samples/bleu, mode: max, dirpath: kept}
    - {class_path: TQDMProgressBar}
""")
    flags = ["--config", "mine.yaml", "--config", "hardware/ddp", "--trainer.default_root_dir", "run"]
    on_two_ranks("fit", *jobs["pairs"], *flags, *TABLE)
    assert (
        checkpoint("run")["global_step"] == 8 and len(Pipeline.from_pretrained(next(Path("kept").iterdir()))("a")) == 1
    )
    assert "samples/bleu" in next(Path("csv").rglob("metrics.csv")).read_text()
