# Easy2Hard, Table 2: En-Fr.
base: table1.yaml
data: {target: fr}
