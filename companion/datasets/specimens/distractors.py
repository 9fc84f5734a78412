"""Butterflies, ladybirds and flowers. They say nothing of a bird's species.

A network trained on ImageNet knows them as well as it knows birds, so a map that only follows
strong responses is drawn to them. Each lies within the unit circle, and faces along the real axis.
"""

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline

from companion.datasets.specimens.birds import BLACK, BLUE, RED, WHITE, YELLOW
from companion.datasets.specimens.brush import Brush, mix

ORANGE = np.array([232, 124, 30])
WINGS = [  # the outlines of a hind wing and a forewing, from the shoulder round to it
    [0, -0.4 + 0.08j, -0.66 + 0.28j, -0.52 + 0.58j, -0.14 + 0.64j, 0.03 + 0.35j, 0],
    [0.05, -0.06 + 0.35j, -0.03 + 0.7j, 0.3 + 0.86j, 0.54 + 0.84j, 0.42 + 0.4j, 0.05],
]


def _oval(centre: complex, long: float, short: float) -> np.ndarray:
    around = np.linspace(0, 2 * np.pi, 28)
    return centre + long * np.cos(around) + 1j * short * np.sin(around)


def _paint_butterfly(brush: Brush, random: Generator) -> None:
    colour = [ORANGE, ORANGE, RED, YELLOW, BLUE][random.integers(5)] + random.normal(0, 10, 3)
    has_eyespots = random.random() < 0.5
    for half in (brush, Brush(brush.canvas, lambda points: brush.place(np.conj(points)))):
        for knots in WINGS:
            rim = CubicSpline(np.arange(7), knots)(np.linspace(0, 6, 49))
            half.fill(rim, BLACK)
            for size, shade in [(0.8, 1.0), (0.55, 0.9), (0.3, 0.7)]:
                half.fill(rim * size, colour * shade)
            for point in rim[10:40:4]:
                half.stroke(point * np.array([0.1, 0.5, 0.85]), 0.011, BLACK)
            for point in rim[12:37:3]:
                half.disc(point * 0.9, 0.026, WHITE)
            if has_eyespots:
                for radius, ink in [(0.14, YELLOW), (0.1, BLACK), (0.035, WHITE)]:
                    half.disc(rim[26] * 0.62, radius, ink)
        half.stroke(np.array([0.28, 0.48 + 0.07j, 0.64 + 0.2j]), 0.01, BLACK)
    brush.fill([_oval(-0.1, 0.36, 0.06), _oval(0.26, 0.07, 0.07)], BLACK * 1.6)


def _paint_ladybird(brush: Brush, random: Generator) -> None:
    colour = mix(RED, ORANGE, random.uniform(0, 0.6))
    for side in (1j, -1j):
        for hip, sweep in [(0.25, 0.2), (0, -0.05), (-0.25, -0.25)]:
            leg = np.array([hip, hip + sweep * 0.4 + 0.6 * side, hip + sweep + 0.7 * side])
            brush.stroke(leg, 0.018, BLACK)
    brush.fill([_oval(0.46, 0.2, 0.3), _oval(0.66, 0.1, 0.15)], BLACK)
    for size, shade in [(1, 0.65), (0.93, 0.85), (0.8, 1.0), (0.55, 1.1)]:
        brush.fill(_oval(-0.08, 0.58 * size, 0.5 * size), colour * shade)
    brush.stroke(np.array([0.5, 0, -0.66]) + 0j, 0.01, BLACK)
    for spot in (0.18 + 0.3j, -0.1 + 0.14j, -0.36 + 0.27j, 0.38):
        radius = random.uniform(0.07, 0.11)
        for centre in (spot, np.conj(spot)):
            brush.disc(centre, radius, BLACK)
    for cheek in (0.54 + 0.18j, 0.54 - 0.18j):
        brush.disc(cheek, 0.06, WHITE)
    brush.fill(_oval(0.05 - 0.14j, 0.09, 0.04), WHITE)


def _paint_flower(brush: Brush, random: Generator) -> None:
    colour = [WHITE, WHITE, YELLOW, mix(RED, WHITE, 0.5)][random.integers(4)]
    petals = int(random.integers(14, 22))
    for bearing in np.exp(2j * np.pi * random.permutation(petals) / petals):
        tip = bearing * random.uniform(0.78, 0.92)
        brush.feather(0.1 * bearing, tip, 0.11, colour * random.uniform(0.95, 1.08), colour * 0.6)
    brush.disc(0, 0.26, YELLOW * 0.7)
    for seed in np.arange(60):  # each turned from the last by the golden angle
        brush.disc(0.03 * seed**0.5 * np.exp(2.4j * seed), 0.024, YELLOW * random.uniform(0.8, 1.1))


PAINTERS = [_paint_butterfly, _paint_ladybird, _paint_flower]


def paint_distractor(brush: Brush, centre: complex, radius: float, random: Generator) -> None:
    """Paint one of them, turned any way, within `radius` of `centre`."""
    reach = radius * np.exp(2j * np.pi * random.random())
    paint = PAINTERS[random.choice(len(PAINTERS), p=[0.35, 0.45, 0.2])]
    paint(Brush(brush.canvas, lambda points: brush.place(centre + reach * points)), random)
