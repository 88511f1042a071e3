# ImCo, Table 6: without KL or ITC.
base: table4.yaml
method: [imco, no_kl, no_itc]
variants:
  no_kl: {preset: imco, loss: {kl: 0}}
  no_itc: {preset: imco, loss: {itc: 0}}
