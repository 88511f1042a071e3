# The data that the other Multi30k jobs build on. Alone, it trains Transformer-Tiny with the standard recipe.
method: transformer
seed: [1, 2, 3]
data:
  corpus: multi30k
  root: ~/data/multi30k
  images: [~/data/flickr30k-images, ~/data/multi30k-test-images]
  source: en
  target: de
