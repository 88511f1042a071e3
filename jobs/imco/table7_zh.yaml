# ImCo, Table 7: trained on 3AM, tested on CoMMuTE.
base: table7.yaml
data: {corpus: 3am, root: ~/data/3am, images: [], target: zh}
