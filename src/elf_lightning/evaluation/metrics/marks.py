"""When samples are so unlike real text that their score means nothing."""

from elf_lightning.evaluation.metrics.scores import Figures

#: In nats. Answers of one word have no entropy, so a share of theirs would leave no room at all.
_ENTROPY_MARGIN = 0.2


def marks(figures: Figures, real: Figures, has_answers: bool = False) -> list[str]:
    """What is wrong with these samples. A rule that needs a figure of real text is left out where that is missing.

    Where a task `has_answers`, or most outputs are exactly right, how they compare with real text is beside the point:
    right answers may be short, alike and found in the training data, and no collapse raises exact match.
    """
    entropy = "entropy" if "entropy" in real and "entropy" in figures else "word_entropy"
    usual = real.get("self_bleu", 100)
    failed = {
        "empty": figures["empty"] > 0.5,
        "repetitive": figures["repeated_4grams"] > real.get("repeated_4grams", 0) + 0.2,
        "alike": figures["distinct"] < 0.5 * real.get("distinct", 1)
        or figures.get("self_bleu", 0) > usual + max(10, (100 - usual) / 2),
        "low entropy": entropy in real
        and figures[entropy] < min(0.85 * real[entropy], real[entropy] - _ENTROPY_MARGIN),
        "high entropy": entropy in real
        and figures[entropy] > max(1.25 * real[entropy], real[entropy] + _ENTROPY_MARGIN),
        "garbled": "gen_ppl" in real and figures.get("gen_ppl", 0) > 20 * real["gen_ppl"],
        "copied": figures.get("copied", 0) > real.get("copied", 0) + 0.2,
        # The fewer the texts, the fewer MAUVE's clusters, and the more any two sets share of them.
        "low MAUVE": "mauve" in figures and figures["mauve"] < max(0.02, 8 / real.get("texts", 1000)),
    }
    rules = ["empty"] if has_answers or figures.get("exact_match", 0) >= 50 else failed
    return [name for name in rules if failed[name]]
