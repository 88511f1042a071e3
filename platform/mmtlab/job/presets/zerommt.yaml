# A frozen translator with adapters learns from captions and their images. Its recipe is pretrained_recipe.yaml.
fusion: {module: zerommt}
pretrained: {model: facebook/nllb-200-distilled-600M, lora_rank: 8}
vision: {encoder: google/siglip-base-patch16-224, pooled: true}
data: {missing_targets: translate}
