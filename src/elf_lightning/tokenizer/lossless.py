"""Rewriting a `tokenizer.json` so that every text comes back exactly, while each known id keeps its meaning.

A byte-level tokenizer, such as GPT-2's, needs little or nothing. Any other becomes a Unigram model whose pieces are
the very text that they stand for, with 256 byte tokens for all that no piece spells. Stored models hold the result,
so they do not depend on how it is made.
"""

import re

from tokenizers.pre_tokenizers import BertPreTokenizer

from elf_lightning.tokenizer.definitions import Parts, pieces, role_ids, specials, steps, unspellable

_BYTE_PIECES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}
#: In a byte-level tokenizer, a printable byte stands for itself, and the others are numbered from 256.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def _replace(pattern: str, content: str) -> Parts:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split(pattern: str, behavior: str) -> Parts:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


# A word's first piece begins with a space. So each line gets one, and its first word the ids that the encoder knows.
PAD_LATER_LINES = _replace(r"\n(?=[^\n])", "\n ")
_PAD_LINES = {
    "type": "Sequence",
    "normalizers": [PAD_LATER_LINES, {"type": "Prepend", "prepend": " "}, _replace(r"\A \n", "\n")],
}
_WORDS = {
    "type": "Sequence",
    # The last step keeps a literal <0x41> from matching a byte's piece.
    "pretokenizers": [_split(" ", "MergedWithNext"), _split(r"\n", "Isolated"), _split("<(?=0x)", "Isolated")],
}
_JOIN = {
    "type": "Sequence",
    "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}, _replace(r"\n ", "\n"), _replace(r"\A ", "")],
}


def pads_lines(parts: Parts) -> bool:
    """Whether `made_lossless` wrote this Unigram model."""
    return parts["normalizer"] == _PAD_LINES and bool(parts["model"].get("byte_fallback"))


def _is_byte_level(parts: Parts) -> bool:
    return parts["model"]["type"] == "BPE" and any(s["type"] == "ByteLevel" for s in steps(parts["pre_tokenizer"]))


def spellings(parts: Parts) -> list[bytes] | None:
    """The bytes that each id stands for, or None if the tokenizer is not lossless."""
    if pads_lines(parts):
        spelled = [_BYTE_PIECES.get(piece) or piece.encode() for piece in pieces(parts)]
    elif _is_byte_level(parts) and not parts["model"]["end_of_word_suffix"] and _with_all_bytes(parts) == parts:
        added = {token["content"] for token in parts["added_tokens"]}
        spelled = [piece.encode() if piece in added else _level_bytes(piece) for piece in pieces(parts)]
    else:
        return None
    silent = set(specials(parts).values())
    return [b"" if token in silent or "\uffff \uffff".encode() in text else text for token, text in enumerate(spelled)]


def _level_bytes(piece: str) -> bytes:
    return bytes(_BYTE_OF[character] for character in piece) if _BYTE_OF.keys() >= set(piece) else piece.encode()


def made_lossless(parts: Parts) -> Parts:
    if _is_byte_level(parts) and not parts["model"]["end_of_word_suffix"]:
        return _with_all_bytes(parts)
    model, names, special_ids = parts["model"], pieces(parts), set(specials(parts).values())
    texts = [name if token in special_ids else _text_of(name, model) for token, name in enumerate(names)]
    first_id = {text: token for token, text in reversed(list(enumerate(texts)))}
    texts = [text if text and first_id[text] == token else unspellable(token) for token, text in enumerate(texts)]
    if model["type"] == "Unigram":
        scores = [score for _, score in model["vocab"]] + [0.0] * (len(texts) - len(model["vocab"]))
    else:  # the fewest pieces win, and among those the earliest
        scores = [-10 - token / len(texts) for token in range(len(texts))]
    plain = [text for text, token in sorted(first_id.items(), key=lambda item: item[1]) if token not in special_ids]
    new = dict.fromkeys([*_BYTE_PIECES, " ", *_other_spellings(parts, plain)], min(scores))
    vocabulary = [*map(list, zip(texts, scores, strict=True)), *([t, s] for t, s in new.items() if t not in first_id)]
    return parts | {
        "added_tokens": [token for token in parts["added_tokens"] if token["special"]],
        "normalizer": _PAD_LINES,
        "pre_tokenizer": _WORDS,
        "decoder": _JOIN,
        "model": {"type": "Unigram", "unk_id": role_ids(parts)[2], "vocab": vocabulary, "byte_fallback": True},
    }


def _text_of(piece: str, model: Parts) -> str:
    """The text that a piece stands for."""
    prefix = model.get("continuing_subword_prefix")
    if prefix and piece.startswith(prefix) and piece != prefix:
        return piece.removeprefix(prefix)
    if prefix or model["type"] == "WordLevel":
        return piece if _stands_alone(piece) else f" {piece}"
    return piece.removesuffix(model.get("end_of_word_suffix") or "").replace("▁", " ")


def _stands_alone(piece: str) -> bool:
    """Punctuation and Chinese characters, which a BERT reads the same with or without a space before them."""
    return len(piece) == 1 and (
        bool(re.match("[\u3400-\u9fff\uf900-\ufaff]", piece))
        or len(BertPreTokenizer().pre_tokenize_str(f"a{piece}")) > 1
    )


def _other_spellings(parts: Parts, texts: list[str]) -> list[str]:
    """Spellings that the tokenizer folds into one token. Each gets its own, so that a word stays one token."""
    folds_case = any(step["type"] == "Lowercase" or step.get("lowercase") for step in steps(parts["normalizer"]))
    capitals = [re.sub(r"^ ?\w", lambda first: first[0].upper(), text) for text in texts] if folds_case else []
    spaced = [f" {text}" for text in texts if _stands_alone(text)] if parts["model"]["type"].startswith("Word") else []
    return capitals + spaced


def _with_all_bytes(parts: Parts) -> Parts:
    """A byte-level tokenizer with a token for every byte, and without the steps that change or drop text."""
    vocabulary = parts["model"]["vocab"]
    if missing := [character for character in _BYTE_OF if character not in vocabulary]:
        vocabulary = {piece: token for token, piece in enumerate([*pieces(parts), *missing])}
    splitting = [
        step | ({"add_prefix_space": False} if step["type"] == "ByteLevel" else {})
        for step in steps(parts["pre_tokenizer"])
        if step["type"] in ("ByteLevel", "Digits", "Punctuation", "Split") and step.get("behavior") != "Removed"
    ]
    is_whole = splitting == steps(parts["pre_tokenizer"])
    added = [t if t["special"] else t | {"lstrip": False, "rstrip": False} for t in parts["added_tokens"]]
    return parts | {
        "added_tokens": added,
        "normalizer": None,
        "pre_tokenizer": parts["pre_tokenizer"] if is_whole else {"type": "Sequence", "pretokenizers": splitting},
        "model": parts["model"] | {"vocab": vocabulary},
    }
