shared: {revision: 1, digest: c08b6226614a1da5}
doubly_attentive: {revision: 1, digest: 870d212bfc6bae90}
easy2hard: {revision: 1, digest: 7a863496398c132e}
gated: {revision: 1, digest: 7617c5a2d758a526}
imco: {revision: 1, digest: 5d6a5062f111184e}
mm_self_attention: {revision: 1, digest: 32cb867e4f30b3be}
sammt: {revision: 1, digest: b007f3737c716204}
selective: {revision: 1, digest: 0e764d8aa7228cb9}
