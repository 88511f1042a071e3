# Published BLEU, by corpus and languages, then by method and test set. Multi30k's is on tokenised text.
# ImCo: the paper that introduces ImCo-MMT. Easy2Hard: the paper that introduces Easy2Hard.
multi30k en-de:
  transformer: {paper: ImCo, test2016: 41.02, test2017: 33.36, mscoco: 29.88}
  selective: {paper: ImCo, test2016: 42.50, test2017: 34.28, mscoco: 29.59}
  sammt: {paper: ImCo, test2016: 42.50, test2017: 36.04, mscoco: 31.95}
  imco: {paper: ImCo, test2016: 43.34, test2017: 36.08, mscoco: 32.30}
  easy2hard.text_only: {paper: Easy2Hard, test2016: 40.96, test2017: 32.59, mscoco: 29.16}
  doubly_attentive: {paper: Easy2Hard, test2016: 41.44, test2017: 33.15, mscoco: 29.22}
  mm_self_attention: {paper: Easy2Hard, test2016: 41.50, test2017: 32.51, mscoco: 29.10}
  gated: {paper: Easy2Hard, test2016: 41.58, test2017: 33.01, mscoco: 30.04}
  easy2hard: {paper: Easy2Hard, test2016: 42.84, test2017: 35.60, mscoco: 30.56}
multi30k en-fr:
  transformer: {paper: ImCo, test2016: 61.80, test2017: 53.46, mscoco: 44.52}
  selective: {paper: ImCo, test2016: 62.79, test2017: 55.44, mscoco: 45.27}
  sammt: {paper: ImCo, test2016: 63.71, test2017: 56.17, mscoco: 46.63}
  imco: {paper: ImCo, test2016: 63.81, test2017: 56.75, mscoco: 47.28}
  easy2hard: {paper: Easy2Hard, test2016: 63.36, test2017: 56.35, mscoco: 47.04}
multi30k en-cs:
  easy2hard.text_only: {paper: Easy2Hard, test2016: 32.70, test2018: 27.62}
  doubly_attentive: {paper: Easy2Hard, test2016: 33.25, test2018: 29.12}
  mm_self_attention: {paper: Easy2Hard, test2016: 33.12, test2018: 28.75}
  gated: {paper: Easy2Hard, test2016: 33.77, test2018: 29.43}
  easy2hard: {paper: Easy2Hard, test2016: 35.18, test2018: 31.29}
