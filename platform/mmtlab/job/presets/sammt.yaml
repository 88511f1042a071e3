# The real and the drawn image each take one pass through the same model.
fusion: {module: sammt}
vision: {encoder: "open_clip:ViT-B-32-quickgelu/openai", pooled: true, images: both}
imagine: {generator: sd14}
loss: {second_pass: drawn, kl: 0.5, ot: 0.1}
