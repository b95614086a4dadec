"""W&B and MLflow, offline and on local files."""

import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from PIL import Image

from tests.running import elf, fit, records, refusal

WANDB = {"class_path": "WandbLogger", "offline": True}
MLFLOW = {"class_path": "MLFlowLogger", "tracking_uri": "file:mlruns"}


@pytest.fixture(autouse=True)
def nothing_leaves_the_machine(monkeypatch, tmp_path):
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    variables |= {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "CACHE", "DATA", "ARTIFACT")}
    variables |= {"WANDB_CONSOLE": "off", "MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    for name, value in (variables | {"MLFLOW_TRACKING_URI": "file:mlruns"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("elf_lightning.evaluation.reports.plots.draw", lambda _: {"frontier": Figure((1, 1), dpi=20)})


def test_both_get_the_plot_and_the_samples_and_a_resumed_run_stays_one_run(jobs):
    import wandb
    from mlflow import MlflowClient

    job = [*jobs["pairs"], "--config", "baselines/ar", "--trainer.logger", json.dumps([WANDB, MLFLOW])]
    job += ["--evaluation.sweep", "{beams: [1, 2]}", "--sampler.beams", 1, "--sampler.temperature", 0]
    try:
        run = fit("run", *job, "--trainer.max_steps", 1)
        ids = json.loads((run / "logger_runs.json").read_text())
        fit("run", *job, "--trainer.max_steps", 2)
        assert wandb.run.id == ids["wandb"]
        elf("test", "--weights", "run", *job[job.index("--trainer.logger") :][:2])
        assert wandb.run.id == ids["wandb"]
        other = fit("other", *job, "--trainer.max_steps", 1, "--evaluation.num_samples", 0)
        assert not set(ids.values()) & set(json.loads((other / "logger_runs.json").read_text()).values())
    finally:
        wandb.teardown()
    generated = [record["generated"] for record in records(run / "samples/step-00000002/beams=1.jsonl")]

    resumed = sorted(Path("wandb").glob(f"offline-run-*-{ids['wandb']}/files/media"))
    assert any(Image.open(file).size == (20, 20) for media in resumed for file in media.glob("images/samples/front*"))
    tables = [json.loads(file.read_text()) for media in resumed for file in media.glob("table/samples/samples*")]
    assert generated in [[row[table["columns"].index("Output")] for row in table["data"][:3]] for table in tables]

    client = MlflowClient("file:mlruns")
    assert [metric.step for metric in client.get_metric_history(ids["mlflow"], "train/loss")] == [1, 2]
    assert {"samples_sweep/bleu/beams_2", "test/bleu"} <= client.get_run(ids["mlflow"]).data.metrics.keys()
    folder = Path(client.download_artifacts(ids["mlflow"], "samples/step-00000002"))
    table = json.loads((folder / "samples.json").read_text())
    assert [row[table["columns"].index("Output")] for row in table["data"][:3]] == generated
    assert Image.open(folder / "frontier.png").size == (20, 20)


def test_a_logger_that_refuses_its_settings_is_named(jobs, monkeypatch):
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE")
    logger = json.dumps(MLFLOW | {"tracking_uri": "file:other"})
    assert "trainer.logger" in refusal("fit", *jobs["pairs"], "--trainer.logger", logger)
