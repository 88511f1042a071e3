# ImCo, Table 10: the generators.
base: ../multi30k/en_de.yaml
method: [sd14, sd15, imco]
evaluate: {metrics: [bleu, meteor_nltk]}
variants:
  sd14: {preset: imco, imagine: {generator: sd14}}
  sd15: {preset: imco, imagine: {generator: sd15}}
