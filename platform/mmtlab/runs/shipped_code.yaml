shared: {revision: 1, digest: e9cbc5a1812b8271}
doubly_attentive: {revision: 1, digest: 870d212bfc6bae90}
easy2hard: {revision: 1, digest: 7a863496398c132e}
gated: {revision: 1, digest: 7617c5a2d758a526}
imco: {revision: 1, digest: b31edcc44b6e4b59}
mm_self_attention: {revision: 1, digest: 32cb867e4f30b3be}
sammt: {revision: 1, digest: d253dd95aac1e6c2}
selective: {revision: 1, digest: 73894d1e9591cf2f}
