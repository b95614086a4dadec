from tests.running import ROOT


def test_the_baselines_benchmark_takes_training_steps(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from baselines import measure

    case = {"kind": "train", "rows": 1, "length": 8, "warmup": 1, "repeats": 1}
    small = ["--model.network.depth", "1", "--model.network.width", "24", "--evaluation.judge", "null"]
    assert measure("mdlm", case, small)["seconds"] > 0
