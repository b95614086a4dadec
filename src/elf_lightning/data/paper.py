"""The paper's three data sets, each at a fixed revision."""

from typing import Any

from elf_lightning.data.format1 import Format1
from elf_lightning.data.formats import Format
from elf_lightning.data.loading import Size
from elf_lightning.data.modules import Data, PairDataModule, TextDataModule

_OPENWEBTEXT = "Skylion007/openwebtext:plain_text@79d93d786212f7344586290adb811d4ae6a1762c"
_WMT14 = "wmt/wmt14:de-en@b199e406369ec1b7634206d3ded5ba45de2fe696"
_XSUM = "EdinburghNLP/xsum:default@7d4d486c2f8ef850b1a11aead99b894ff3dd7da9"


def named_arguments(variables: dict[str, Any]) -> dict[str, Any]:
    """Of an `__init__` that only gives its base's arguments other defaults, from its `locals()`."""
    return {name: value for name, value in variables.items() if name not in ("self", "kwargs", "__class__")}


class OpenWebText(TextDataModule):
    """OpenWebText in rows of 1,024 tokens, without its last 100,000 documents. It is a download of about 24 GB."""

    def __init__(
        self,
        train: Data = _OPENWEBTEXT,
        hold_out: int = 100_000,
        paper_outputs: bool = True,
        lossless: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(train=train, hold_out=hold_out, paper_outputs=paper_outputs, lossless=lossless, **kwargs)

    def rules(self, split: str) -> Format:
        """With the paper's tokenizer, each line of this set is packed as a paragraph, and documents are counted out."""
        name = self.names[split]
        is_the_papers = isinstance(name, str) and name.startswith(_OPENWEBTEXT.partition(":")[0])
        return Format1() if is_the_papers and not self.tokenizer.is_lossless else super().rules(split)

    def published_size(self) -> Size | None:
        """The paper's five epochs are 95,085 steps of 512 rows, and 45.2 billion tokens."""
        is_the_papers = self.names["train"] == _OPENWEBTEXT and self.layout.length == 1024 and not self.limit
        has_its_tokens = self.tokenizer_name is None and not self.lossless
        return Size(19_017 * 512, 9.04e9) if is_the_papers and has_its_tokens else None


class WMT14(PairDataModule):
    """WMT14 German to English, in rows of 128 tokens with a source of at most 64."""

    def __init__(
        self,
        train: Data = _WMT14,
        validation: Data = _WMT14,
        test: Data = _WMT14,
        source_column: str | int = "translation.de",
        target_column: str | int = "translation.en",
        length: int = 128,
        source_length: int | None = 64,
        paper_outputs: bool = True,
        lossless: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**named_arguments(locals()), **kwargs)

    def published_size(self) -> Size | None:
        """The paper's epoch is 8,806 steps of 512 rows."""
        return Size(8_806 * 512) if self.names["train"] == _WMT14 and not self.limit else None


class XSum(PairDataModule):
    """XSum's articles and their summaries, in rows of 1,088 tokens with a source of at most 1,024."""

    def __init__(
        self,
        train: Data = _XSUM,
        validation: Data = _XSUM,
        test: Data = _XSUM,
        source_column: str | int = "document",
        target_column: str | int = "summary",
        length: int = 1088,
        source_length: int | None = 1024,
        paper_outputs: bool = True,
        lossless: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**named_arguments(locals()), **kwargs)

    def published_size(self) -> Size | None:
        """The paper's epoch is 398 steps of 512 rows."""
        return Size(398 * 512) if self.names["train"] == _XSUM and not self.limit else None
