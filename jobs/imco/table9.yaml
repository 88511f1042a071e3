# ImCo, Table 9: the real image, the drawn one or both, all without Contemplation.
base: table4.yaml
method: [real_only, drawn_only, both_images]
loss: {second_pass: none, itc: 0}
variants:
  real_only: {preset: imco, vision: {images: real}}
  drawn_only: {preset: imco, vision: {images: drawn}}
  both_images: {preset: imco}
