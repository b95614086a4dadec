"""What every family must do, checked through the commands alone. It runs on the docs' example too."""

import json
import re

import pytest

from elf_lightning import Pipeline
from elf_lightning.callbacks.stopping import Stopped
from tests.families.shipped import WRITERS, config_for, write_examples
from tests.running import NO_SAMPLES, assert_same_run, elf, events, fault, fit, report

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.mark.parametrize("task", ["text", "pairs"])
@pytest.mark.parametrize("family", [*WRITERS, "bigram.Bigram"])
def test_a_family_trains_resumes_exports_generates_and_is_tested(jobs, family, task, monkeypatch):
    write_examples("families.md", monkeypatch)
    trusted = [] if family in WRITERS else ["--config", "bigram.yaml"]
    job = [*jobs[task], *(trusted or ["--config", config_for(family)]), *NO_SAMPLES]
    run = fit("run", *job)
    assert 0 < events(run).Scalars("train/loss")[-1].value < 1e6 and events(run).Scalars("validation/loss")

    with pytest.raises(Stopped):
        fit("stopped", *job, *fault("Signal", step=3))
    assert_same_run(fit("stopped", *job), run)

    elf("export", "--weights", run, "--output", "export", *trusted)
    given = ["the dog", "a"] if task == "text" else ["ein Hund", "rot"]
    pipeline = Pipeline.from_pretrained(run, trusted[1:], "cpu")
    texts = pipeline(given, num_samples=2, batch_size=4)
    assert Pipeline.from_pretrained("export", trusted[1:], "cpu")(given, num_samples=2, batch_size=1) == texts
    watched = [sample for batch in pipeline.stream(given, num_samples=2, trajectory=True) for sample in batch]
    assert [sample.trajectory[-1] for sample in watched] == texts and max(len(s.trajectory) for s in watched) > 1
    assert next(pipeline.stream([3], given[1:], trajectory=True))[0].trajectory == watched[3].trajectory
    assert all(len(text.split()) <= 2 + 3 for text in pipeline(given, max_tokens=3))
    if task == "text":
        assert all(map(str.startswith, texts[::2], given)) and re.match(r"the dog \w", pipeline("the dog ")[0])
        if pipeline.family.fills_gaps:
            assert re.fullmatch(r"the dog .*small tree.*", pipeline("the dog <gap:2> small tree")[0], re.S)
        else:
            with pytest.raises(ValueError, match="cannot fill a gap"):
                pipeline("the dog <gap:2> small tree")

    elf("test", "--weights", run, "--evaluation.num_samples", 2, *trusted)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["passes"] > 0 and metrics["cost"]["operations"] > 0 and metrics["protocol"]["samples"] == 2
    assert report(run)["family"] == family
