# ImCo, Table 1, from scratch. For En-Fr add data.target=fr.
base: ../multi30k/en_de.yaml
method: [transformer, selective, sammt, imco]
controls: [text_only, permuted]
evaluate: {metrics: [bleu, meteor_nltk], probes: [no_image, real_only, drawn_only]}
