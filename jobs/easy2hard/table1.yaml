# Easy2Hard, Table 1: En-De. Every row has Easy2Hard's recipe; the control is the paper's Transformer.
base: ../multi30k/en_de.yaml
method: [easy2hard, doubly_attentive, mm_self_attention, gated]
controls: [text_only]
evaluate: {metrics: [bleu, meteor_15]}
variants:
  easy2hard: {fusion: {form: released}}  # as in the authors' code
  doubly_attentive: {preset: easy2hard, fusion: {module: doubly_attentive}}
  mm_self_attention: {preset: easy2hard, fusion: {module: mm_self_attention}}
  gated: {preset: easy2hard, fusion: {module: gated}, vision: {pooled: true}}
