# Not yet run with mmtlab: see docs/results.md.
base: best_en_de.yaml
data: {target: fr}
model: {dropout: 0.3}
train: {max_updates: 8000}
