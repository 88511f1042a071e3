"""The one image loader."""

import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from mmtlab.errors import InputError

MAX_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF", "PPM")
UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ImageSource = str | Path | IO[bytes] | Image.Image

register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # odd EXIF


def load_image(source: ImageSource, name: str | None = None) -> Image.Image:
    """An upright 8-bit RGB image, with any transparency laid over white. `name` stands for it in a message."""
    try:
        if isinstance(source, Image.Image):
            return _rgb(source)
        with Image.open(source, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _rgb(image)
    except Image.DecompressionBombError:
        cause = f"over the limit of {MAX_PIXELS:,} pixels"
    except UnidentifiedImageError:
        cause = f"not an image ({', '.join(FORMATS)})"
    except FileNotFoundError:
        cause = "no such file"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of every type on a damaged file
        cause = getattr(error, "strerror", None) or f"cannot be decoded ({str(error).strip()})"
    raise InputError(f"{name or _name_of(source)}: {cause}")


def _name_of(source: ImageSource) -> object:
    if isinstance(source, str | Path):
        return source
    return getattr(source, "name", None) or getattr(source, "filename", None) or "The image"


def _rgb(image: Image.Image) -> Image.Image:
    image.load()  # a TIFF turns upright here, and forgets its orientation
    turn = _turn(image)
    image = image.copy() if turn is None else image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}  # so that nothing turns it again
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` also writes all other tags back, and fails on an odd one."""
    try:
        return UPRIGHT.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    except Exception:  # unreadable EXIF says nothing of orientation, and the picture is still good
        return None


def _eight_bits(grey: np.ndarray) -> np.ndarray:
    """Deep grey does not say what white is. Take 1, 255 or 65535, or the brightest pixel if those leave it black."""
    values = grey.astype(np.float64)
    finite = values[np.isfinite(values)]
    black, brightest = finite.min(initial=0), finite.max(initial=0)
    white = next((level for level in (1, 255, 65535) if level / 16 < brightest <= level), brightest)
    shares = np.nan_to_num((values - black) / (white - black or 1)).clip(0, 1)
    if white == 65535:
        return (np.rint(shares * 65535) // 256).astype(np.uint8)  # the high byte
    return np.rint(shares * 255).astype(np.uint8)
