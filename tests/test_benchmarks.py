import numpy as np
import torch

from benchmarks import decoding
from elf_lightning.families.common.transformer import Shape
from tests.running import ROOT


def test_the_baselines_benchmark_takes_training_steps(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from baselines import measure

    case = {"kind": "train", "rows": 1, "length": 8, "warmup": 1, "repeats": 1}
    small = ["--model.network.depth", "1", "--model.network.width", "24", "--evaluation.judge", "null"]
    assert measure("mdlm", case, small)["seconds"] > 0


def test_the_decoding_benchmark_has_both_models_write_as_many_tokens():
    size = decoding.Size(Shape(1, 8, 2), vocabulary=50, length=16, output=4)
    rows, outputs = decoding.rows_of(size, 3, equal=False)
    ours, theirs = (write(rows, outputs, 1) for write in (decoding.ours(size, False), decoding.theirs(size, "qwen3")))
    sources = rows.is_source.sum(1)
    assert outputs.tolist() == [3, 4, 5] == ((torch.tensor(ours) != 1).sum(1) - sources).tolist()
    assert [len(np.trim_zeros(row)) for row in theirs] == (sources + outputs).tolist()
