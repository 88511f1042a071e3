# ImCo, Table 3: 3AM.
base: ../corpora/3am.yaml
method: [transformer, selective, imco]
controls: [text_only]
evaluate: {metrics: [bleu, meteor_nltk, comet]}
