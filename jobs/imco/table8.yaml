# ImCo, Table 8: pre-trained encoders and decoders.
base: table1_pretrained.yaml
method: [imco_pretrained, mt5_qwen, mbart_llama, mt5_llama]
controls: []
evaluate: {metrics: [bleu, meteor_nltk, comet]}
variants:
  mt5_qwen: {preset: imco_pretrained, pretrained: {encoder: google/mt5-base}}
  mbart_llama: {preset: imco_pretrained, pretrained: {decoder: meta-llama/Llama-3.2-1B}}
  mt5_llama: {preset: imco_pretrained, pretrained: {encoder: google/mt5-base, decoder: meta-llama/Llama-3.2-1B}}
