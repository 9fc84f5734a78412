"""An image file as people save it, to the picture that they see."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from threading import Lock

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageFile, ImageOps, PngImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from pillow_heif import register_heif_opener

from companion.system.errors import InputError

MAX_PIXELS = 300_000_000
MAX_METADATA = 64_000_000  # bytes in a PNG's colour profile or text, once unpacked
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "JPEG2000", "PPM"]
RAW = {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mos"}
RAW |= {".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw"}
IS_RAW = "camera raw, of which only a thumbnail could be read; export it as JPEG or TIFF"

_READING = Lock()
type Source = str | Path | Image.Image

register_heif_opener()
# Pillow's own limits would refuse a 200-megapixel phone, and a calibrated screen's profile.
Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = MAX_PIXELS, MAX_METADATA


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Turn a failure to read a file into an error that names the file and the cause."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except UnidentifiedImageError:
        cause = f"damaged, or not in a known format ({', '.join(FORMATS)})"
        raise InputError(
            f"{path}: {cause if Path(path).stat().st_size else 'empty file'}"
        ) from None
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise InputError(f"{path}: larger than the limit of {limit}; scale it down") from None
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise many kinds of error for a damaged file.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        if "MAX_TEXT" in cause:
            cause = f"its metadata pass the limit of {MAX_METADATA // 10**6} MB; save it without"
        raise InputError(f"{path}: {cause}") from error


def _white(values: NDArray, tags: dict) -> float:
    """The value of white. Cameras put 10 to 14 bits in 16, and few say so in the file."""
    if values.dtype.kind == "f":
        return 1
    stated = np.max(tags.get(Tag.MaxSampleValue, 2 ** np.max(tags.get(Tag.BitsPerSample, 16)) - 1))
    if values.max() <= stated < 65535:
        return stated
    if not (values % 257).any():  # 8 bits spread over 16, however dark
        return 65535
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if values.max() < 2**bits), 65535)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys, and keeps only the upper byte of deep colours."""
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
    elif image.mode == "RGB" and ";16" in str(getattr(image, "tile", "")):
        path = getattr(image, "filename", None)
        if not path or image.format not in ("TIFF", "PNG"):  # a BMP's 16 bits hold three colours
            return image
        read = imagecodecs.tiff_decode if image.format == "TIFF" else imagecodecs.png_decode
        values = read(Path(path).read_bytes())
        values = np.moveaxis(values, 0, -1) if tags.get(Tag.PlanarConfiguration) == 2 else values
    else:
        return image
    white = _white(values, tags)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are not within 0 to {white}; save it with 8 or 16 bits")
    levels = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in image.info and values.ndim == 2:
        levels[values == image.info["transparency"]] = 255
    return Image.fromarray(levels)


@contextmanager
def _opened(source: Source, draft: int | None) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):  # Pillow reads it lazily, which two threads can't share
        with _READING, blaming(getattr(source, "filename", None) or "A PIL image"):
            yield source
        return
    if Path(source).suffix.lower() in RAW:
        raise InputError(f"{source}: {IS_RAW}")
    with blaming(source), Image.open(source, formats=FORMATS) as file:
        if file.width * file.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if draft and file.format in ("JPEG", "MPO"):
            file.draft(None, (draft, draft))
        yield file


def decode(source: Source, draft: int | None = None) -> Image.Image:
    """An upright, opaque 8-bit image, with its colour profile still to be applied by `in_srgb`.

    With `draft`, a JPEG may come out as small as that many pixels a side.
    """
    # Other code often turns this on, and Pillow then fills the missing rows with grey.
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    with _opened(source, draft) as file:
        tags = getattr(file, "tag_v2", {})
        if Tag.DNGVersion in tags or (tags.get(Tag.NewSubfileType) == 1 and Tag.SubIFDs in tags):
            raise ValueError(IS_RAW)
        image, orientation = _eight_bits(file), 1
        image.load()
        with suppress(Exception):  # whatever is wrong with the metadata, the pixels are sound
            orientation = int(file.getexif()[Tag.Orientation])
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert(image.mode if image.mode in ("L", "CMYK") else "RGB")
    # Pillow writes back all the tags that it finds, and fails on one of the wrong type.
    image.info = {"icc_profile": file.info.get("icc_profile")}
    image.getexif()[Tag.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image


@lru_cache(maxsize=4)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, is damaged, or describes another kind of image."""
    with suppress(OSError, TypeError, ImageCms.PyCMSError):
        source, screen = ImageCms.ImageCmsProfile(BytesIO(profile)), ImageCms.createProfile("sRGB")
        if not (source.profile.profile_description or "").startswith(("sRGB IEC", "sRGB built")):
            flags = ImageCms.Flags.NOCACHE  # threads share the transform
            return ImageCms.buildTransform(source, screen, mode, "RGB", flags=flags)
    return None


def in_srgb(image: Image.Image) -> Image.Image:
    """What `decode` gave, perhaps resized, in the colours that a browser shows."""
    profile = image.info.get("icc_profile")
    transform = _transform(profile, image.mode) if profile else None
    shown = transform.apply(image) if transform else image.convert("RGB")
    shown.info = {}
    return shown
