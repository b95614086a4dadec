"""A fidelity judge with random weights, a window of 48 tokens, and one token for each word of the tests' pairs."""

import torch

from tests.conftest import GERMAN, WORDS


def save_fidelity_judge(folder, labels=("Neutral", "CONTRADICTION", "entailment")):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BartConfig, BartForSequenceClassification, PreTrainedTokenizerFast

    vocabulary = {word: i for i, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", "not", *WORDS, *GERMAN])}
    words = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=words, model_max_length=48, **special).save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()}
    sizes |= {"vocab_size": len(vocabulary), "d_model": 8, "max_position_embeddings": 48}
    torch.manual_seed(0)
    config = BartConfig(init_std=1.0, id2label=dict(enumerate(labels)), **sizes)
    BartForSequenceClassification(config).save_pretrained(folder)
    return str(folder)
