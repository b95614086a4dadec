"""Reading the parts of a `tokenizer.json`: its pieces and its special tokens."""

import json
from typing import Any

import tokenizers

Parts = dict[str, Any]

#: A `tokenizer.json` does not say which token has which role, so they are known by name. The first is added if none is.
_PAD_NAMES = ("<pad>", "[PAD]", "<|pad|>", "<|padding|>", "<PAD>")
_EOS_NAMES = ("</s>", "[SEP]", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "<EOS>")
_UNK_NAMES = ("<unk>", "[UNK]", "<|unk|>", "<UNK>")
MASK_NAMES = ("<extra_id_0>", "[MASK]", "<mask>")


def read(definition: str) -> tuple[Parts, int]:
    """The parts in the library's current form, with a special token for each role. And how many ids were stated."""
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    parts = json.loads(tokenizer.to_str())
    stated = pieces(parts)
    known = {piece: token for token, piece in enumerate(stated)}
    size = len(stated)
    for names in _role_names(parts):
        name = next((name for group in (specials(parts), known) for name in names if name in group), names[0])
        if name not in specials(parts):
            flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
            others = [token for token in parts["added_tokens"] if token["content"] != name]
            parts["added_tokens"] = [*others, {"id": known.get(name, size), "content": name, "special": True} | flags]
            size += name not in known
    parts["added_tokens"].sort(key=lambda token: token["id"])
    if parts["model"]["type"] == "Unigram" and parts["model"]["unk_id"] is None:
        parts["model"] |= _with_unknown_piece(parts)
    if parts["model"]["type"] == "BPE":
        parts["model"]["dropout"] = None  # it would give a text other ids each time
    return parts | {"truncation": None, "padding": None}, len(stated)


def _with_unknown_piece(parts: Parts) -> Parts:
    """Without one, a Unigram model raises on a character that it lacks."""
    vocabulary = parts["model"]["vocab"]
    added = [[piece, 0.0] for piece in pieces(parts)[len(vocabulary) :]]
    return {"vocab": vocabulary + added, "unk_id": role_ids(parts)[2]}


def _role_names(parts: Parts) -> list[tuple[str, ...]]:
    model = parts["model"]
    unknown = model.get("unk_token") if model.get("unk_id") is None else model["vocab"][model["unk_id"]][0]
    is_its_own = unknown and unknown not in _PAD_NAMES + _EOS_NAMES
    return [_PAD_NAMES, _EOS_NAMES, (unknown, *_UNK_NAMES) if is_its_own else _UNK_NAMES]


def role_ids(parts: Parts) -> tuple[int, ...]:
    """The ids of the pad, the EOS and the unknown token."""
    ids = specials(parts)
    return tuple(next(ids[name] for name in names if name in ids) for names in _role_names(parts))


def specials(parts: Parts) -> dict[str, int]:
    return {token["content"]: token["id"] for token in parts["added_tokens"] if token["special"]}


def pieces(parts: Parts) -> list[str]:
    """The piece of each id."""
    vocabulary = parts["model"]["vocab"]
    if isinstance(vocabulary, list):
        by_id = {token: piece for token, (piece, _) in enumerate(vocabulary)}
    else:
        by_id = {token: piece for piece, token in vocabulary.items()}
    by_id |= {token["id"]: token["content"] for token in parts["added_tokens"]}
    return [by_id[token] if token in by_id else unspellable(token) for token in range(max(by_id) + 1)]


def steps(part: Parts | None) -> list[Parts]:
    """The steps of a normalizer, a pre-tokenizer, a post-processor or a decoder, which may be a sequence of others."""
    if part is None or part["type"] != "Sequence":
        return [part] if part else []
    return [step for value in part.values() if isinstance(value, list) for inner in value for step in steps(inner)]


def start_id(parts: Parts) -> int | None:
    for step in steps(parts["post_processor"]):
        if "cls" in step:
            return step["cls"][1]
        if first := step.get("single", [{}])[0].get("SpecialToken"):
            return step["special_tokens"][first["id"]]["ids"][0]
    return None


def unspellable(token: int) -> str:
    """A piece that never matches, since text is split at spaces first."""
    return f"\uffff \uffff{token}"


def without_specials(parts: Parts) -> Parts:
    """The parts with the special tokens out of the model's reach, so that `</s>` in a text is spelled out."""
    model, hidden = parts["model"], {piece: unspellable(token) for piece, token in specials(parts).items()}
    if model["type"] == "BPE":
        return parts | {"model": model | {"merges": [pair for pair in model["merges"] if "".join(pair) not in hidden]}}
    if model["type"] == "Unigram":
        model = model | {"vocab": [[hidden.get(piece, piece), score] for piece, score in model["vocab"]]}
    else:
        vocabulary = {hidden.get(piece, piece): token for token, piece in enumerate(pieces(parts))}
        model = model | {"vocab": vocabulary, "unk_token": hidden.get(model["unk_token"], model["unk_token"])}
    added = [token | {"content": hidden.get(token["content"], token["content"])} for token in parts["added_tokens"]]
    return parts | {"model": model, "added_tokens": added, "post_processor": None}
