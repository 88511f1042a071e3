"""The `retrieval` generator: the training photograph whose caption is nearest."""

import zlib
from collections import defaultdict

import numpy as np

from mmtlab import progress
from mmtlab.corpus.scripts import words_of
from mmtlab.errors import InputError

Captioned = list[tuple[str, str]]  # a caption and the digest of its image


def retrieve(queries: Captioned, pool: Captioned) -> list[int]:
    """For each query, the place in the pool with the highest TF-IDF cosine, among other images than its own."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    images, image_of = np.unique([image for _, image in pool], return_inverse=True)
    if len(images) < 2:
        raise InputError("The retrieval generator needs at least two different training images.")
    number = {image: index for index, image in enumerate(images.tolist())}
    vectorizer = TfidfVectorizer(analyzer=lambda text: words_of(text) or [""], dtype=np.float32)
    captions = vectorizer.fit_transform([caption for caption, _ in pool]).T.tocsr()
    asked = defaultdict(list)
    for index, (caption, _) in enumerate(queries):
        asked[caption].append(index)
    distinct, chosen = list(asked), [0] * len(queries)
    with progress.bar("retrieve", len(distinct), "captions") as bar:
        for start in range(0, len(distinct), 256):
            block = distinct[start : start + 256]
            for caption, scores in zip(block, (vectorizer.transform(block) @ captions).toarray(), strict=True):
                for index in asked[caption]:
                    own = queries[index][1]
                    allowed = np.where(image_of == number.get(own, -1), -1, scores)
                    ties = np.flatnonzero(allowed >= allowed.max() - 1e-6)
                    # Short or masked captions tie by the thousand. Spread them, by the row alone.
                    chosen[index] = int(ties[zlib.crc32(f"{caption}{own}".encode()) % len(ties)])
            bar.update(len(block))
    return chosen
