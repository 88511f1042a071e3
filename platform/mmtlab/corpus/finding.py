"""From an image's name in a table or list to its file."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif", ".ppm")


def find_image(name: str, folders: Sequence[Path]) -> str | None:
    """MSCOCO's lists add `#id`, Visual Genome's leave out the suffix, and Windows and macOS respell names."""
    if not name:
        return None
    plain = re.sub(r"#\d+$", "", name).replace("\\", "/")
    spellings = dict.fromkeys([name, plain, *(unicodedata.normalize(form, plain) for form in ("NFC", "NFD"))])
    suffixes = [""] if plain.lower().endswith(SUFFIXES) else ["", *SUFFIXES, *map(str.upper, SUFFIXES)]
    paths = (
        os.path.join(folder, os.path.expanduser(spelling) + suffix)
        for suffix in suffixes
        for spelling in spellings
        for folder in folders
    )
    return next(filter(os.path.isfile, paths), None)
