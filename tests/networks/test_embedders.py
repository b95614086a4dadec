from dataclasses import replace
from pathlib import Path

import pytest
import torch

from elf_lightning.core.losses import mean_loss
from elf_lightning.data.layout import Layout
from elf_lightning.flow import Objective
from elf_lightning.networks import Architecture, Network, T5Encoder
from elf_lightning.runtime.errors import ElfError
from elf_lightning.tokenizer import T5_SMALL, Tokenizer
from tests.recorded import T5_SPECIAL, batch_of, error, recorded

ENCODER = T5Encoder()


@pytest.fixture
def network():
    network = Network(Architecture(1, 32, 2), 512, torch.arange(100))
    torch.nn.init.normal_(network.denoise_head.weight)
    return network


def pairs(*rows):
    return Layout(12, 5).batch(rows, range(len(rows)), range(len(rows)), T5_SPECIAL)


def test_the_encoder_matches_the_authors(network):
    values = recorded("encoder")
    assert error(ENCODER(network, batch_of(values), values["drop_source"]), values["x"]) < 1e-4


def test_a_source_embeds_the_same_with_any_target(network):
    x = ENCODER(network, pairs(([30, 31, 1], [40, 41, 1]), ([30, 31, 1], [50, 51, 52, 53, 1]), ([30, 31, 1], [])))
    assert error(x[1, :3], x[0, :3]) < 1e-5 and error(x[2, :3], x[0, :3]) < 1e-5
    assert error(x[1, 3:], x[0, 3:]) > 0.1


@pytest.mark.parametrize("denoise_share", [0.0, 1.0])
def test_a_dropped_source_cannot_reach_the_loss(network, denoise_share):
    def loss(source, dropped):
        objective, batch = Objective(denoise_share, 1.0, float(dropped)), pairs((source, [40, 41, 1]))
        draws = objective.draw(batch, 0, 512, torch.device("cpu"))
        return mean_loss(objective(network, ENCODER(network, batch, draws.drop_source), batch, draws)).item()

    assert loss([30, 31, 1], True) == loss([60, 70, 1], True)
    assert loss([30, 31, 1], False) != loss([60, 70, 1], False)


#: Small models with random weights: (the tokenizer, the model's type, its config).
BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
GEMMA = BERT | {"vocab_size": 50257, "num_key_value_heads": 1, "head_dim": 8, "max_position_embeddings": 12}
KINDS = {
    "t5": (T5_SMALL, T5),
    "umt5": (T5_SMALL, T5),
    "bert": ("distilbert/distilbert-base-uncased", BERT | {"max_position_embeddings": 12}),
    "xlm-roberta": ("distilbert/distilgpt2", BERT | {"max_position_embeddings": 14, "vocab_size": 50257}),
    "gpt2": ("distilbert/distilgpt2", {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 12}),
    "opt": ("distilbert/distilgpt2", BERT | {"ffn_dim": 16, "word_embed_proj_dim": 8, "max_position_embeddings": 12}),
    "t5gemma": ("distilbert/distilgpt2", {"encoder": GEMMA, "decoder": GEMMA}),
}


@pytest.fixture(scope="module", params=KINDS)
def small(request, tmp_path_factory):
    """An encoder of each kind, with its statistics measured."""
    from transformers import AutoConfig, AutoModel

    (tokenizer, shape), folder = KINDS[request.param], tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    config = AutoConfig.for_model(request.param, **{"vocab_size": 50257, "initializer_range": 0.3} | shape)
    AutoModel.from_config(config).save_pretrained(folder)
    (folder / "tokenizer.json").write_text(Tokenizer.load(tokenizer).definition)
    encoder = T5Encoder(str(folder))
    encoder.measure(Network(Architecture(1, 32, 2), 16, torch.arange(9)), random_rows(0))
    return encoder


def random_rows(seed):
    """Rows that fill every position of the encoder, with a prefix, a suffix, gaps, and no source."""
    tokens = torch.randint(1000, 2000, (4, 12), generator=torch.Generator().manual_seed(seed))
    masks = ["111100000000", "000000001111", "110001100010", "000000000000"]
    is_source = torch.tensor([[mark == "1" for mark in mask] for mask in masks])
    return replace(pairs(*[([], [5] * 12)] * 4), tokens=tokens, is_source=is_source, in_loss=~is_source)


def test_with_any_encoder_given_positions_see_only_each_other(small, network):
    rows = random_rows(0)
    given = rows.is_source
    x = small(network, rows)
    other = small(network, replace(rows, tokens=torch.where(given, rows.tokens, random_rows(1).tokens)))
    assert error(other[given], x[given]) < 1e-4 and error(other[~given], x[~given]) > 0.1
    assert error(small.given(network, rows), x * given[..., None]) < 1e-4
    assert error(small.given(network, rows[torch.tensor([0])])[0, :4], x[0, :4]) < 1e-4


@pytest.mark.parametrize("dropped", [True, False])
def test_with_any_encoder_only_a_kept_source_reaches_the_target(small, network, dropped):
    rows, drop = random_rows(0), torch.full((4,), dropped)
    other = replace(rows, tokens=torch.where(rows.is_source, random_rows(1).tokens, rows.tokens))
    x, y = (small(network, batch, drop)[~rows.is_source] for batch in (rows, other))
    assert torch.equal(x, y) == dropped


def test_a_row_embeds_the_same_whichever_rows_are_dropped_beside_it(small, network):
    rows, drop = random_rows(0), torch.tensor([True, False, True, False])
    alone, target = small(network, rows[drop.nonzero()[:, 0]], drop[drop]), ~rows.is_source[drop]
    assert error(alone[target], small(network, rows, drop)[drop][target]) < 1e-4


def test_any_encoder_is_normalised_and_reads_its_lossless_tokenizer(small, network):
    x = small(network, random_rows(0))
    assert abs(x.mean()) < 0.02 and abs(x.std() - 1) < 0.03
    assert len(small.statistics) == (2 if small.pretrained.is_t5 else 2 * small.width) and x.shape[2] == small.width
    tokenizer = Tokenizer.load(small.tokenizer_name).lossless()
    small.check(tokenizer, 12)
    last = small(network, pairs(*(([], [len(tokenizer) - back, 5]) for back in (1, 2))))
    assert error(last[0, 0], last[1, 0]) > 0.01


def test_a_row_longer_than_the_encoder_allows_is_refused(small):
    tokenizer = Tokenizer.load(small.name)
    if small.pretrained.is_t5:
        assert small.max_length is None
    else:
        with pytest.raises(ElfError, match="takes at most 12 positions, and a row has 13"):
            small.check(tokenizer, 13)


def test_a_layer_can_be_chosen(small, network):
    first, last = (T5Encoder(small.name, 0.0, 1.0, layer) for layer in (1, 2))
    whole = small.raw(network, random_rows(0), torch.zeros(4, dtype=torch.bool))
    assert torch.equal(last(network, random_rows(0)), whole) and error(first(network, random_rows(0)), whole) > 0.1
    assert last.flops(12) == pytest.approx(2 * first.flops(12), rel=0.1 if small.width == 8 else 0)  # 8: projected
    with pytest.raises(ElfError, match="has 2 blocks"):
        T5Encoder(small.name, layer=3).fetch()


def test_a_tokenizer_is_made_of_an_older_models_files_but_never_made_up():
    from transformers import BertConfig

    BertConfig().save_pretrained("bert")
    with pytest.raises(ElfError, match=r"no tokenizer\.json"):
        Tokenizer.load("bert")
    Path("bert/vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh", "##a"]))
    assert Tokenizer.load("bert").encode(["b ca"]) == [[6, 7, 13]]


def test_the_byte_tokens_keep_the_rows_that_stored_models_were_trained_on():
    def table_for(token):
        return pretrained.model_for(torch.tensor([token]), torch.device("cpu")).get_input_embeddings().weight

    pretrained = T5Encoder().pretrained
    assert len(table_for(32099)) == 32128  # as in its file
    table = table_for(32100)
    assert len(table) == 32356 and abs(table[32100:].std() / table[:32100].std() - 1) < 0.02
    assert table[[32100, 32355], :2].flatten().tolist() == pytest.approx([-5.336, -2.984, -17.919, -7.077], abs=0.01)
