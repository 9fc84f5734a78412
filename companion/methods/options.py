"""Each method's options, as frozen dataclasses that check themselves by their fields' types."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, make_dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal, Union, get_args, get_origin

from companion.system.errors import InputError, unknown

type Count = int
type Whole = int
type Positive = float
type NonNegative = float

NUMBERS: dict[Any, tuple[type, str, Any]] = {  # a type, its words, and what its values satisfy
    Count: (int, "a whole number above 0", lambda value: value > 0),
    Whole: (int, "a whole number from 0", lambda value: value >= 0),
    Positive: (float, "a number above 0", lambda value: value > 0),
    NonNegative: (float, "a number from 0", lambda value: value >= 0),
    int: (int, "a whole number", lambda _: True),
    float: (float, "a number", lambda _: True),
}


class Spelled(str):
    """Text from a command line, to be read as the type of the option that it is given to."""

    def read(self) -> Any:
        for number in (int, float):
            with suppress(ValueError):
                return number(self)
        return {"true": True, "false": False, "none": None}.get(self.lower(), str(self))


def checked(name: str, value: Any, kind: Any) -> Any:
    """The value as a plain Python one, if a setting of this type can take it."""
    if isinstance(value, Spelled):
        value = str(value) if kind is str or get_origin(kind) is Literal else value.read()
    if get_origin(kind) is Union:  # of a type and None
        return None if value is None else checked(name, value, get_args(kind)[0])
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise unknown(name, value, get_args(kind))
    if kind is str and not isinstance(value, str):
        raise InputError(f"{name} must be text, not {value!r}.")
    if kind is bool:
        if value not in (True, False):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return bool(value)
    if kind in NUMBERS:
        plain, words, allowed = NUMBERS[kind]
        is_number = (
            isinstance(value, Integral if plain is int else Real) and type(value) is not bool
        )
        if not (is_number and math.isfinite(value) and allowed(value)):
            raise InputError(f"{name} must be {words}, not {value!r}.")
        return plain(value)
    return value


class Checked:
    """A frozen dataclass whose values are `checked` against its fields' types."""

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            value = checked(field.name, getattr(self, field.name), field.type)
            object.__setattr__(self, field.name, value)


@dataclass(frozen=True, eq=False)
class Options(Checked, Mapping[str, Any]):
    """What every method takes. It is a mapping too, which is how a saved model holds it."""

    relu: bool = True
    class_token: bool = False
    token_attention: NonNegative = 0.0  # how sharply to favour places that resemble the class token
    reduce: Count | None = None  # a fixed PCA before the pooling
    rate: Positive = 1.0  # scales every rate
    backbone_rate: Positive | None = None  # in place of the recipe's
    svm_c: Positive | None = 10.0  # None: chosen for the dataset
    svm_loss: Literal["hinge", "squares"] = "hinge"
    second_look: bool = False  # a ViT glances, and then pools what it attended to

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))

    def __reduce__(self) -> tuple:
        # Some subclasses are made on demand, and can't be pickled by name.
        return extended, (Options, dict(self))


@dataclass(frozen=True, eq=False)
class Attention(Options):
    attention_relu: bool = True


@dataclass(frozen=True, eq=False)
class Attending(Attention):
    attention_weight: NonNegative = 0.4  # Nakka's λ


@dataclass(frozen=True, eq=False)
class Mixture(Options):
    relu: bool = False
    words: Count = 64


@dataclass(frozen=True, eq=False)
class Codebook(Mixture):
    alpha: Positive = 100.0


@dataclass(frozen=True, eq=False)
class Bilinear(Options):
    matrix_sqrt: bool = False
    signed_root: bool = True


@dataclass(frozen=True, eq=False)
class Compact(Options):
    out_features: Count = 8192


@dataclass(frozen=True, eq=False)
class LowRank(Options):
    rank: Count = 8
    projection: Count | None = 100
    normalize: Literal["pooled", "descriptors", "none", "matrix"] = "matrix"
    loss: Literal["hinge", "softmax", "smoothed"] = "smoothed"
    penalty: NonNegative = 1e-6  # Kong's λ


def extended(base: type[Options], values: Mapping[str, Any]) -> Options:
    """Options with these values. One that `base` lacks takes the type of its value."""
    known = {field.name for field in fields(base)}
    new: list[Any] = [(name, type(value)) for name, value in values.items() if name not in known]
    return _with_fields(base, tuple(new))(**values)


@cache
def _with_fields(base: type[Options], new: tuple[tuple[str, type], ...]) -> type[Options]:
    described = [(name, kind, None) for name, kind in new]
    made = make_dataclass(base.__name__, described, bases=(base,), frozen=True, eq=False)
    return made if new else base


@cache
def attending(kind: type[Options]) -> type[Options]:
    """The options of a pooling's `att-` form."""
    return make_dataclass(kind.__name__, [], bases=(Attending, kind), frozen=True, eq=False)
