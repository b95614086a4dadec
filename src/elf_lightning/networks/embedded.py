"""What an embedder asks of the network that it serves."""

from elf_lightning.core.network import TokenNetwork
from elf_lightning.layers.blocks import Stack
from elf_lightning.layers.unembedding import Unembedding


class EmbeddedNetwork(TokenNetwork):
    """A network whose inputs are embeddings. A frozen encoder takes its precision from the `blocks`."""

    takes_shorter_rows = True
    embedding_width: int
    blocks: Stack
    unembedding: Unembedding
