"""The paper's three data sets, each at a fixed revision."""

from typing import Any

from elf_lightning.data.modules import PairDataModule, TextDataModule

_OPENWEBTEXT = "Skylion007/openwebtext:plain_text@79d93d786212f7344586290adb811d4ae6a1762c"
_WMT14 = "wmt/wmt14:de-en@b199e406369ec1b7634206d3ded5ba45de2fe696"
_XSUM = "EdinburghNLP/xsum:default@7d4d486c2f8ef850b1a11aead99b894ff3dd7da9"


class OpenWebText(TextDataModule):
    """OpenWebText in rows of 1,024 tokens, without its last 100,000 documents. It is a download of about 24 GB."""

    def __init__(
        self, train: str | None = _OPENWEBTEXT, hold_out: int = 100_000, paper_outputs: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(train=train, hold_out=hold_out, paper_outputs=paper_outputs, **kwargs)


class WMT14(PairDataModule):
    """WMT14 German to English, in rows of 128 tokens with a source of at most 64."""

    def __init__(
        self,
        train: str | None = _WMT14,
        validation: str | None = _WMT14,
        test: str | None = _WMT14,
        source_column: str = "translation.de",
        target_column: str = "translation.en",
        source_length: int | None = 64,
        paper_outputs: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            train=train,
            validation=validation,
            test=test,
            source_column=source_column,
            target_column=target_column,
            source_length=source_length,
            paper_outputs=paper_outputs,
            **kwargs,
        )


class XSum(PairDataModule):
    """XSum's articles and their summaries, in rows of 1,088 tokens with a source of at most 1,024."""

    def __init__(
        self,
        train: str | None = _XSUM,
        validation: str | None = _XSUM,
        test: str | None = _XSUM,
        source_column: str = "document",
        target_column: str = "summary",
        length: int = 1088,
        source_length: int | None = 1024,
        paper_outputs: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            train=train,
            validation=validation,
            test=test,
            source_column=source_column,
            target_column=target_column,
            length=length,
            source_length=source_length,
            paper_outputs=paper_outputs,
            **kwargs,
        )
