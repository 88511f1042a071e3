# ImCo, Table 5: without the gate or OT; and with the relaxed OT solver.
base: table4.yaml
method: [imco, no_gate, no_ot, relaxed_ot]
variants:
  no_gate: {preset: imco, gate: fixed}
  no_ot: {preset: imco, loss: {ot: 0}}
  relaxed_ot: {preset: imco, loss: {ot_solver: relaxed}}
