# Fine-tune t5-small on raw En-De. With train.max_updates=0, it scores the published model as it is.
base: en_de.yaml
seed: 1
data: {text: raw}
pretrained: {model: google-t5/t5-small}
train: {tokens_per_update: 1024, batch_tokens: 1024, max_updates: 200, lr: 1e-3, validate_every: 200}
