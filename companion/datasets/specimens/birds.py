"""The species of the specimens, and how one bird is painted, feather by feather.

A bird faces right, and its body is about one unit long.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree

from companion.datasets.specimens.brush import Brush, mix

WHITE, BLACK = np.array([244, 241, 232]), np.array([30, 28, 32])
RED, YELLOW, BLUE = np.array([208, 58, 42]), np.array([244, 198, 52]), np.array([58, 118, 204])
LEGS = np.array([84, 62, 56])


@dataclass(frozen=True)
class Species:
    """A family, which sets the coat and the build, and one small field mark."""

    family: str
    mark: str

    @property
    def name(self) -> str:
        return f"{self.mark} {self.family}"


FAMILIES = {  # back, breast, the bill's length and depth, the tail's length
    "Warbler": ((112, 126, 66), (226, 212, 128), 0.17, 0.028, 0.60),
    "Finch": ((136, 98, 72), (224, 168, 128), 0.14, 0.055, 0.56),
    "Flycatcher": ((92, 114, 142), (214, 214, 212), 0.16, 0.032, 0.68),
    "Sparrow": ((128, 110, 84), (212, 198, 170), 0.14, 0.046, 0.62),
}
MARKS = [
    "Red-capped", "Masked", "Bar-winged", "Yellow-throated",
    "Streaked", "Blue-crowned", "White-browed", "Black-bibbed",
]  # fmt: skip
SPECIES = [
    Species(family, MARKS[(turn + 3 * index) % len(MARKS)])
    for turn in range(len(MARKS))
    for index, family in enumerate(FAMILIES)
]
PATCHES = {  # colour, and the centre, half-axes and slope of an ellipse on the head
    "Red-capped": (RED, 0.03 - 0.19j, 0.17, 0.085, 0.15),
    "Blue-crowned": (BLUE, 0.0 - 0.19j, 0.19, 0.09, 0.05),
    "Masked": (BLACK, 0.05 - 0.025j, 0.19, 0.055, -0.12),
    "White-browed": (WHITE, 0.03 - 0.095j, 0.16, 0.026, -0.08),
    "Yellow-throated": (YELLOW, 0.14 + 0.14j, 0.13, 0.085, -1.0),
    "Black-bibbed": (BLACK, 0.15 + 0.14j, 0.12, 0.07, -1.1),
}


@dataclass(frozen=True)
class Individual:
    """One bird's looks. Its head sits at `neck`, turned by the unit number `nod`."""

    mark: str
    boldness: float
    back: Any
    breast: Any
    plump: float
    neck: complex
    nod: complex


def _paint_tail(brush: Brush, root: complex, reach: complex, back: Any, random: Generator) -> None:
    fan = random.uniform(0.06, 0.2)
    for side in (-1, 1, -0.55, 0.55, 0):
        tip = root + reach * np.exp(1j * fan * side) * (0.94 + 0.06 * abs(side))
        brush.feather(root - 0.03j * side, tip, 0.042, back * random.uniform(0.5, 0.7), back)


def _paint_wing(brush: Brush, back: Any, bars: float, random: Generator) -> complex:
    """Flight feathers first, then each row of coverts over them. Returns the wing's centre."""
    shoulder, turn = 0.2 - 0.1j, np.exp(1j * random.uniform(-0.22, 0.16))
    pale, fringe = mix(back, WHITE, 0.3 + 0.7 * bars), back * random.uniform(0.9, 1.7)
    rows = [  # the first and the last feather's root and tip, count, width, shade
        (-0.14 + 0.13j, -0.84 + 0.13j, -0.2 + 0.02j, -0.68 + 0.03j, 6, 0.036, 0.42),
        (-0.14 + 0.16j, -0.62 + 0.14j, -0.22 - 0.08j, -0.52 - 0.05j, 7, 0.042, 0.55),
        (-0.06 + 0.15j, -0.33 + 0.2j, -0.14 - 0.1j, -0.37 - 0.085j, 8, 0.032, 0.62),
        (-0.01 + 0.11j, -0.19 + 0.19j, -0.06 - 0.11j, -0.24 - 0.11j, 8, 0.03, 0.78),
        (0.04 + 0.05j, -0.09 + 0.15j, 0.0 - 0.09j, -0.14 - 0.12j, 7, 0.03, 0.92),
    ]
    for row, (root, tip, last_root, last_tip, count, width, shade) in enumerate(rows):
        roots = shoulder + turn * np.linspace(root, last_root, count)
        tips = shoulder + turn * np.linspace(tip, last_tip, count)
        for start, end in zip(roots, tips, strict=True):
            colour = back * shade * random.uniform(0.9, 1.1)
            if bars and row in (2, 3):
                brush.feather(start, end + (end - start) * 0.13 * bars, width, pale, pale)
            brush.feather(start, end, width, colour, mix(colour, fringe, 0.9 - 0.16 * row))
    return shoulder + turn * (-0.3 + 0.05j)


def _paint_face(head: Brush, length: float, depth: float, random: Generator) -> None:
    horn = mix(np.array([62, 56, 58]), np.array([190, 156, 112]), random.uniform(0, 0.8))
    along = np.linspace(0, 1, 8)
    gape = random.choice([0, 0, 0, 0.3])
    for side, shade, turn in [(0.8, 1.15, gape), (-1, 0.8, -gape / 2)]:
        rim = length * along + side * 1j * depth * (1 - along**1.6)
        head.fill(0.2 + np.append(rim, -0.035) * np.exp(1j * turn), horn * shade)
    head.disc(0.085 - 0.04j, 0.04, WHITE * random.uniform(0.55, 0.9))
    head.disc(0.085 - 0.04j, 0.033, BLACK * 0.5)
    head.disc(0.096 - 0.052j, 0.009, WHITE)


def _paint_legs(brush: Brush, hip: complex) -> None:
    for foot in (-0.07, 0.07):
        leg = np.array([hip + foot, -0.17j + foot - 0.09, foot])
        brush.stroke(leg, np.array([0.03, 0.014, 0.011]), LEGS)
        for toe in (-0.06, 0.03, 0.08):
            brush.stroke(foot + np.array([-0.01j, toe * 0.7, toe + 0.04j]), 0.009, LEGS)


def _outline(bird: Individual) -> Any:
    """A smooth curve around head and body, clockwise from the nape."""
    bearings = np.array([-2.2, -1.4, -0.6, 0.1, 0.75]) - np.angle(bird.nod) * 0.5
    skull = bird.neck + bird.nod * 0.215 * np.exp(1j * bearings)
    below = np.array([0.42 + 0.17j, 0.2 + 0.32j, -0.12 + 0.32j, -0.42 + 0.17j, -0.64 + 0.06j])
    above = np.array([-0.6 - 0.02j, -0.32 - 0.14j, -0.02 - 0.25j])
    knots = np.concatenate([skull, below.real + 1j * bird.plump * below.imag, above, skull[:1]])
    return CubicSpline(np.arange(len(knots)), knots)(np.linspace(0, len(knots) - 1, 90))


def _plumage(bird: Individual, points: Any, depth: Any, waterline: float) -> Any:
    """The lit colour at points `depth` inside the outline. The back ends at `waterline`."""
    on_head = (points - bird.neck) / bird.nod
    nearness = np.exp(-((abs(on_head) / 0.3) ** 4))
    under = (points.imag + 0.02) * (1 - nearness) + (on_head.imag - 0.03) * nearness
    belly = mix(bird.breast, WHITE, (0.25 - points.real) * 1.1)
    colour = mix(bird.back, belly, 0.5 + (under - waterline) * 9)
    if bird.mark in PATCHES:
        paint, middle, long, short, slope = PATCHES[bird.mark]
        offset = (on_head - middle) * np.exp(-1j * slope)
        distance = np.hypot(offset.real / long, offset.imag / short) / bird.boldness**0.5
        colour = mix(colour, paint, np.clip((1.15 - distance) * 5, 0, 1) * bird.boldness**0.5)
    light = 1.0 - 0.3 * np.exp(-depth / 0.08) * (0.4 + 2.2 * points.imag) - 0.15 * points.imag
    return colour * light[..., None]


def _paint_body(body: Brush, bird: Individual, random: Generator) -> None:
    """Many small strokes that flow from the bill to the tail, laid tail first."""
    rim, waterline = _outline(bird), random.uniform(-0.02, 0.07)
    body.fill(rim, mix(bird.back, bird.breast, 0.5))
    grid = np.add.outer(np.arange(-0.65, 0.7, 0.026), 1j * np.arange(-0.46, 0.42, 0.02)).ravel()
    grid = grid + random.uniform(-0.006, 0.006, (len(grid), 2)).view(complex)[:, 0]
    _, nearest = KDTree(np.c_[rim.real, rim.imag]).query(np.c_[grid.real, grid.imag])
    tangent = np.gradient(rim)[nearest]
    tangent = tangent / abs(tangent)
    depth = ((grid - rim[nearest]) / tangent).imag
    roots, tangent, depth = grid[depth > 0], tangent[depth > 0], depth[depth > 0]

    flow = roots - (bird.neck + bird.nod * 0.3)
    flow = flow / abs(flow)
    # Near the outline the feathers lie along it, or the bird would bristle.
    flow = flow + 2 * np.exp(-depth / 0.08) * tangent * np.sign((flow / tangent).real)
    flow = flow / abs(flow) * np.exp(1j * random.normal(0, 0.09, len(roots)))
    size = 0.03 + 0.05 * np.clip(abs(roots - bird.neck) * 2 - 0.3, 0, 1)
    colours = _plumage(bird, roots, depth, waterline) * random.normal(1, 0.035, (len(roots), 1))
    shape = np.array([-0.6, -0.1 + 0.022j, 0.9, -0.1 - 0.022j])
    strokes = flow[:, None] * (size[:, None] * shape.real + 1j * shape.imag)
    body.fill(roots[:, None] + strokes, colours)
    if bird.mark == "Streaked":
        flank = np.flatnonzero((roots.imag > 0.03) & (roots.real > -0.2) & (depth > 0.02))
        spots = random.choice(flank, int(32 * bird.boldness), replace=False)
        streaks = flow[spots, None] * (0.06 * shape.real + 0.4j * shape.imag)
        body.fill(roots[spots, None] + streaks, bird.back * (1 - 0.45 * bird.boldness))


def paint_bird(brush: Brush, species: Species, random: Generator) -> dict[str, complex]:
    """Paint one individual with its feet at the origin. Returns its parts' pixels."""
    *coat, bill_length, bill_depth, tail_length = FAMILIES[species.family]
    # Each takes a little after another family, and its mark may be faint: that sets the difficulty.
    other = np.array(list(FAMILIES.values())[random.integers(len(FAMILIES))][:2])
    blend = mix(np.array(coat), other, random.uniform(0, 0.35, 2))
    back, breast = blend * random.uniform(0.8, 1.18, (2, 1)) + random.normal(0, 5, (2, 3))
    boldness = random.uniform(0.35, 0.9)
    lean, plump = random.uniform(-0.05, 0.8), random.uniform(0.85, 1.2)
    neck = 0.42 - 1j * random.uniform(0.12, 0.2)
    nod = np.exp(1j * (lean + random.uniform(-0.45, 0.25)))
    reach = -tail_length * random.uniform(0.9, 1.15) * np.exp(1j * random.uniform(-0.2, 0.4))
    centre, rump = 0.03 - 1j * (0.33 * plump + 0.17), -0.45 + 0.02j
    body = Brush(brush.canvas, lambda points: brush.place(centre + np.exp(-1j * lean) * points))
    head = Brush(brush.canvas, lambda points: body.place(neck + nod * points))

    _paint_legs(brush, centre + 0.2j)
    _paint_tail(body, rump, reach, back, random)
    _paint_body(body, Individual(species.mark, boldness, back, breast, plump, neck, nod), random)
    wing = _paint_wing(body, back, boldness * (species.mark == "Bar-winged"), random)
    _paint_face(head, bill_length * random.uniform(0.9, 1.1), bill_depth, random)
    on_head = {"beak": 0.23, "crown": -0.16j, "eye": 0.085 - 0.04j, "throat": 0.11 + 0.12j}
    on_body = {"breast": 0.3 + 0.17j, "wing": wing, "tail": rump + reach * 0.7}
    parts = {name: head.place(point) for name, point in on_head.items()}
    return parts | {name: body.place(point) for name, point in on_body.items()}
