# ImCo, Table 4: without Imagination, Contemplation or both.
base: ../multi30k/en_de.yaml
method: [imco, no_imagination, no_contemplation, neither]
evaluate: {metrics: [bleu, meteor_nltk, comet]}
variants:
  no_imagination: {preset: imco, vision: {images: real}}
  no_contemplation: {preset: imco, loss: {second_pass: none, itc: 0}}
  neither: {preset: imco, vision: {images: real}, loss: {second_pass: none, itc: 0}}
