"""GSM8K and its two training sets, in their layout on the hub."""

import json
from pathlib import Path

from elf_lightning import GSM8K
from elf_lightning.tokenizer import T5_SMALL, Tokenizer
from tests.data.reading.test_hub import publish
from tests.data.stand_in import serving
from tests.running import elf, fit, records

OPEN_MATH = [
    {"problem": f"Pens {i}?", "generated_solution": "So \\boxed{1200}.", "expected_answer": n, "problem_source": kind}
    for i, (n, kind) in enumerate([("1,200", "gsm8k"), ("7", "math"), ("x+1", "gsm8k"), ("5", "augmented_gsm8k")] * 3)
]
META_MATH = [
    {"type": kind, "query": f"Cups {i}?", "original_question": "", "response": "2 - 5 = -3\n#### -3\nThe answer is: -3"}
    for i, kind in enumerate(["GSM_SV", "MATH_AnsAug"])
]
PROBLEMS = [{"question": f"Eggs {i}?", "answer": f"It is <<{i}+0={i}>>{i}.\n#### {i}"} for i in range(4)]


def test_the_hubs_sets_become_rows(monkeypatch, tmp_path):
    tokenizer = Tokenizer.load(T5_SMALL).lossless()
    for _ in serving(monkeypatch, tmp_path):
        publish("nvidia/OpenMathInstruct-2", {"train": OPEN_MATH, "train_1M": OPEN_MATH[:2]}, files=2)
        publish("openai/gsm8k", {"train": PROBLEMS[:1], "test": PROBLEMS}, "main", "main", files=1)
        Path("hub/meta-math/MetaMathQA").mkdir(parents=True)
        Path("hub/meta-math/MetaMathQA/MetaMathQA-395K.json").write_text(json.dumps(META_MATH))
        data = GSM8K()
        data.use_tokenizer(tokenizer)
        assert data.rows("test").texts() == [[f"Question: {p['question']}\nAnswer:", p["answer"]] for p in PROBLEMS]
        assert not data.is_prepared("train")  # so a test does not download it
        train = data.rows("train")
        assert len(train) == 6 and train.remarks() == []
        assert tokenizer.decode(side.tolist() for side in train[0]) == [
            "Question: Pens 0?\nAnswer:",
            "So \\boxed{1200}.\n#### 1200",
        ]
        assert data.rows("validation").texts() == [["Question: Cups 0?\nAnswer:", "2 - 5 = -3\n#### -3"]]


def test_the_experiment_runs_on_local_copies_and_scores_final_numbers(no_pictures):
    flags = ["--config", "gsm8k/elf_b", "--config", "smoke", "--model.embedder", "GaussianTable"]
    for split, rows in ("train", OPEN_MATH), ("more_train", META_MATH), ("test", PROBLEMS):
        Path(f"{split}.json").write_text(json.dumps(rows))
        flags += [f"--data.{split}", f"{split}.json"]
    elf("test", "--weights", fit("run", *flags, "--trainer.max_steps", 1, "--evaluation.num_samples", 0))
    report = json.loads(Path("run", Path("run/last_report.txt").read_text().strip()).read_text())
    assert (report["protocol"]["quality"], report["protocol"]["answer"]) == ("exact_match", "number")
    samples = records(next(Path("run").rglob("test-step-*/*.jsonl")))
    assert [sample["reference"] for sample in samples] == [problem["answer"] for problem in PROBLEMS]
