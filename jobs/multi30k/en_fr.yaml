base: en_de.yaml
data: {target: fr}
