# ImCo, Table 2: AmbigCaps. A text-only model is trained first, and its English translations are the prompts.
method: [transformer, gated, imco]
seed: [1, 2, 3]
controls: [text_only]
data: {corpus: ambigcaps, root: ~/data/ambigcaps, source: tr, target: en}
train: {max_updates: 24000}
evaluate: {metrics: [bleu, meteor_nltk, comet]}
