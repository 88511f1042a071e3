"""The `retrieval` generator: the training photograph that is nearest, by its caption or by what it shows."""

import zlib
from collections import defaultdict

import numpy as np

from mmtlab import progress
from mmtlab.corpus.scripts import words_of
from mmtlab.errors import InputError

Captioned = list[tuple[str, str]]  # a caption and the digest of its image


def by_caption(queries: Captioned, pool: Captioned) -> list[int]:
    """For each query, the place in the pool with the highest TF-IDF cosine, among other images than its own."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    image_of, number = _numbered([image for _, image in pool])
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


def by_similarity(prompts: np.ndarray, own_images: list[str], vectors: np.ndarray, pool: list[str]) -> list[int]:
    """For each prompt, the place in the pool with the highest cosine, among other images than its own.

    `prompts` is (queries, width) and `vectors` (pool, width), both of unit length. The lists hold digests.
    """
    image_of, number = _numbered(pool)
    own = np.array([number.get(image, -1) for image in own_images])
    images = vectors.astype(np.float32).T
    chosen = []
    for start in range(0, len(prompts), 256):
        block = slice(start, start + 256)
        cosines = prompts[block].astype(np.float32) @ images
        cosines[own[block, None] == image_of] = -np.inf
        chosen += cosines.argmax(1).tolist()
    return chosen


def _numbered(pool: list[str]) -> tuple[np.ndarray, dict[str, int]]:
    """The number of each place's image, and of each digest."""
    images, image_of = np.unique(pool, return_inverse=True)
    if len(images) < 2:
        raise InputError("The retrieval generator needs at least two different training images.")
    return image_of, {image: index for index, image in enumerate(images.tolist())}
