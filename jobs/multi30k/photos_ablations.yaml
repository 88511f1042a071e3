# Why imco and easy2hard do not look at the photograph in photos.yaml; docs/results.md has the outcome.
base: photos.yaml
method: [imco_real, imco_one_pass, imco_real_one_pass, easy2hard_printed]
variants:
  imco_real: {preset: imco, fusion: &small {blocks: 1, queries: 8, width: 128}, vision: {images: real}}
  imco_one_pass: {preset: imco, fusion: *small, loss: &one_pass {second_pass: none, itc: 0}}
  imco_real_one_pass: {preset: imco, fusion: *small, vision: {images: real}, loss: *one_pass}
  easy2hard_printed: {preset: easy2hard, fusion: {form: printed}}
