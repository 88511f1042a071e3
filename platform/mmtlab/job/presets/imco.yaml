# CLIP ViT-L/14, SDXL and the similarity gate are the defaults of vision, imagine and gate.
fusion: {module: imco}
vision: {images: both}
# The paper has 0.1 for ITC too, but there it drowned the translation loss in our sweep: see docs/results.md.
loss: {second_pass: text, kl: 0.1, ot: 0.1, itc: 0.01}
train: {tokens_per_update: 20480, batch_tokens: 2048}
