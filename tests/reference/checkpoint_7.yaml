data: {length: 12}
model:
  network: {depth: 2, width: 48, heads: 4, bottleneck: 8, embedding_width: 16, vocabulary_size: 40}
