# Easy2Hard, Table 3: En-Cs. Test2018 is scored if its files are there.
base: table1.yaml
data: {target: cs}
