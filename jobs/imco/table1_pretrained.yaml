# ImCo, Table 1, pre-trained. Expect far less than its BLEU: see docs/papers.md.
base: ../multi30k/en_de.yaml
method: imco_pretrained
controls: [text_only]
evaluate: {metrics: [bleu, comet]}
