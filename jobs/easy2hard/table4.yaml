# Easy2Hard, Table 4: without the local or the global step; and the equations as printed. For En-Fr add data.target=fr.
base: table1.yaml
method: [easy2hard, no_local, no_global, printed]
variants:
  no_local: {preset: easy2hard, fusion: {form: released, local_step: false}}
  no_global: {preset: easy2hard, fusion: {form: released, global_step: false}}
  printed: {preset: easy2hard, fusion: {form: printed}}
