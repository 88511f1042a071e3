data: {corpus: table, train: train.tsv, valid: valid.tsv, test: {mine: test.tsv}, images: images, source: en, target: de}
subwords: {merges: 80, joint: true}
model: {width: 16, ffn: 32, heads: 2, encoder_layers: 1, decoder_layers: 1, dropout: 0.1}
train: {tokens_per_update: 256, batch_tokens: 128, max_updates: 150, checkpoint_seconds: 0, warmup: 4, validate_every: 50, average: 2, patience: null}
evaluate: {beam: 2}
variants:
  imco: {fusion: {blocks: 1, queries: 2, width: 16}}
method: imco
seed: [1, 2]
vision: {encoder: ./encoder}
imagine: {generator: retrieval}
gate: fixed
