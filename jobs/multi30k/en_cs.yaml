base: en_de.yaml
data: {target: cs}
# The published Czech baseline has Easy2Hard's recipe, which is what this control is.
method: easy2hard.text_only
variants:
  easy2hard.text_only: {preset: easy2hard, fusion: {module: none}}
