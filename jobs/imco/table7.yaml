# ImCo, Table 7: trained on Multi30k, tested on CoMMuTE. For En-Fr add data.target=fr.
base: table1_pretrained.yaml
data:
  text: raw
  test: {commute: {corpus: commute, root: ~/data/commute}}
  only_tests: [commute]
evaluate: {metrics: [bleu, meteor_nltk, comet]}
