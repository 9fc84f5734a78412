"""A specimen's picture: a bird on a branch, among leaves and insects, before a blurred backdrop."""

from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter
from skimage import data

from companion.datasets.images import Box
from companion.datasets.specimens.birds import BLUE, RED, WHITE, YELLOW, Species, paint_bird
from companion.datasets.specimens.brush import Brush, mix
from companion.datasets.specimens.distractors import paint_distractor

SIDE = 320
OVERSAMPLE = 2
SEASONS = np.array(  # the backdrop's shade and light, and the leaves
    [
        [(52, 88, 54), (196, 216, 146), (88, 138, 62)],
        [(104, 140, 160), (222, 234, 238), (96, 140, 92)],
        [(116, 84, 48), (240, 212, 150), (198, 132, 52)],
        [(40, 76, 74), (150, 190, 168), (66, 120, 84)],
        [(128, 120, 136), (242, 222, 208), (136, 148, 84)],
        [(92, 108, 58), (232, 226, 170), (156, 160, 60)],
    ]
)


@cache
def _photographs() -> list[Image.Image]:
    """CC0 pictures that come inside scikit-image's wheel."""
    pictures = [data.grass(), data.gravel(), data.brick(), data.coffee(), data.chelsea()]
    return [Image.fromarray(picture).convert("L") for picture in pictures]


def _backdrop(shade: Any, light: Any, random: Generator) -> Image.Image:
    """A cut from a photograph in the season's colours, under patches of sun, at half size."""
    side = SIDE // 2
    photograph = _photographs()[random.choice(5, p=[0.35, 0.3, 0.1, 0.1, 0.15])]
    width = random.uniform(70, 200)
    left, top = random.uniform(0, np.array(photograph.size) - width)
    cut = photograph.resize((side, side), box=(left, top, left + width, top + width))
    texture = np.asarray(cut, dtype=float)
    sun = Image.fromarray(random.random((4, 4), dtype=np.float32)).resize((side, side))
    share = 0.15 + 0.7 * np.asarray(sun) + 0.16 * (texture - texture.mean()) / (texture.std() + 5)
    return Image.fromarray(mix(shade, light, share).astype(np.uint8))


def _paint_twig(
    brush: Brush, start: complex, reach: complex, green: Any, random: Generator
) -> None:
    """A curved twig with leaves, and perhaps berries in the colours of the birds' field marks."""
    along = np.linspace(0, 1, 9)
    twig = start + reach * (along + 1j * random.uniform(-0.25, 0.25) * along**2)
    brush.stroke(twig, 0.006 - 0.004 * along, (92, 72, 54))
    blade = along + 0.24j * np.sin(np.pi * along**0.8)
    for index in random.choice(np.arange(2, 9), random.integers(3, 7), replace=False):
        turn = np.exp(1j * (-1) ** index * random.uniform(0.4, 1.1))
        leaf = reach / abs(reach) * turn * random.uniform(0.07, 0.14)
        colour = green * random.uniform(0.75, 1.25) + random.normal(0, 7, 3)
        brush.fill(twig[index] + leaf * np.array([blade, blade.conj()]), [colour, colour * 0.82])
        brush.stroke(twig[index] + leaf * along[:-1], 0.0012, colour * 1.25)
    if random.random() < 0.5:
        colour = [RED, YELLOW, BLUE * 0.7, WHITE][random.integers(4)]
        for berry in twig[-1] + random.normal(0, 0.016, (5, 2)).view(complex)[:, 0]:
            brush.disc(berry, 0.014, colour * 0.72)
            brush.disc(berry - 0.002 - 0.002j, 0.011, colour)
            brush.disc(berry - 0.005 - 0.005j, 0.003, WHITE)


def _layer(side: int) -> Brush:
    """A brush for a new transparent layer, on which the picture spans 0 to 1 + 1i."""
    return Brush(Image.new("RGBA", (side, side)), lambda points: points * side)


def _paint_thicket(brush: Brush, twigs: int, green: Any, random: Generator) -> None:
    for bearing in np.exp(2j * np.pi * random.random(twigs)):
        reach = -bearing * np.exp(1j * random.normal(0, 0.5)) * random.uniform(0.35, 0.65)
        _paint_twig(brush, 0.5 + 0.5j + 0.7 * bearing, reach, green, random)


def _paint_distractors(brush: Brush, box: Any, random: Generator) -> None:
    """Two or three, each at the first of some random places that is clear of the bird's box."""
    taken: list[complex] = []
    for radius in random.uniform(0.12, 0.17, random.integers(2, 4)):
        x, y = random.uniform(0.7 * radius, 1 - 0.7 * radius, (2, 60))
        places = x + 1j * y
        room = abs(places - x.clip(box[0], box[2]) - 1j * y.clip(box[1], box[3]))
        for other in taken:
            room = np.minimum(room, abs(places - other) - radius)
        taken.append(places[np.minimum(room, 0.8 * radius).argmax()])
        paint_distractor(brush, taken[-1], radius, random)


def draw_scene(
    species: Species, random: Generator
) -> tuple[Image.Image, Box, dict[str, tuple[float, float]]]:
    """A picture of one individual, the box around it and the positions of its parts."""
    shade, light, green = SEASONS[random.integers(len(SEASONS))] + random.normal(0, 6, (3, 3))
    far = _layer(SIDE // 2)
    _paint_thicket(far, 4, mix(green, light, 0.25), random)
    picture = _backdrop(shade.clip(0, 255), light.clip(0, 255), random)
    picture.paste(far.canvas, mask=far.canvas)
    picture = picture.filter(ImageFilter.GaussianBlur(random.uniform(1.0, 2.6)))
    picture = picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)

    side = SIDE * OVERSAMPLE
    scale, facing = random.uniform(0.27, 0.44), random.choice([-1, 1])
    feet = complex(
        0.5 + facing * (0.19 * scale + random.uniform(-1, 1) * (0.49 - 1.05 * scale)),
        random.uniform(1.25 * scale + 0.05, 0.96 - 0.5 * scale),
    )
    near, bird = _layer(side), _layer(side)
    _paint_thicket(near, int(random.integers(2, 6)), green, random)
    along = np.linspace(-1, 1, 41)
    branch = (
        feet
        + 0.012j
        + along
        + 1j * (random.uniform(-0.3, 0.3) * along + random.uniform(-0.2, 0.2) * along**2)
    )
    for index in (13, 27):
        _paint_twig(near, branch[index], 0.3 * np.exp(2j * np.pi * random.random()), green, random)
    girth = (0.017 + 0.006 * facing * along) * random.normal(1, 0.05, len(along))
    bark = np.array([104, 82, 62]) * random.uniform(0.7, 1.25)
    for width, tone in [(1, 0.65), (0.7, 0.95), (0.3, 1.2)]:
        near.stroke(branch - 0.8j * girth * (1 - width), girth * width, bark * tone)

    def place(points: Any) -> Any:
        return side * (feet + scale * (facing * np.real(points) + 1j * np.imag(points)))

    parts = paint_bird(Brush(bird.canvas, place), species, random)
    left, top, right, bottom = (edge / OVERSAMPLE for edge in bird.canvas.getbbox() or ())
    _paint_distractors(near, np.array([left, top, right, bottom]) / SIDE, random)
    near.canvas.paste(bird.canvas, mask=bird.canvas)
    front = near.canvas.reduce(OVERSAMPLE)
    picture.paste(front, mask=front)

    warmth, exposure = random.normal(0, 0.04), random.uniform(0.88, 1.1)
    gains = exposure * np.array([1 + warmth, 1, 1 - warmth])
    picture = picture.point(
        np.outer(gains, np.arange(256)).clip(0, 255).astype(int).ravel().tolist()
    )
    points = {name: (z.real / OVERSAMPLE, z.imag / OVERSAMPLE) for name, z in parts.items()}
    return picture, (left, top, right, bottom), points
