# 3AM, text only.
method: transformer
seed: [1, 2, 3]
data: {corpus: 3am, root: ~/data/3am, source: en, target: zh}
