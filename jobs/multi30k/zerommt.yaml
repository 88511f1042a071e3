# ZeroMMT on t5-small and SigLIP, on whichever rows have a photograph. Small enough for two CPU cores.
# docs/results.md has its scores.
base: en_de.yaml
method: zerommt
seed: 1
controls: [text_only]
data:
  text: raw
  images: [~/data/flickr30k-images]
  missing_images: drop
  test:  # the same rows again, with their colours hidden
    valid_colours: {split: valid, mask: {colors: true}}
    test2016_colours: {split: test2016, mask: {colors: true}}
  only_tests: [test2016, valid_colours, test2016_colours]
pretrained: {model: google-t5/t5-small, lora_rank: 16}
fusion: {hidden_words: 0.5}  # so short a training must need the photograph more often than the preset's quarter makes it
loss: {frozen_kl: 0.3, label_smoothing: 0}
train: {tokens_per_update: 512, batch_tokens: 512, max_updates: 1400, lr: 2e-3, validate_every: 700, cpus: 1}
evaluate: {beam: 1}
