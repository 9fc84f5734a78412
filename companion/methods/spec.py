"""The checked settings of a fit, with every default filled in."""

from copy import replace
from dataclasses import asdict, dataclass
from typing import Any, Literal

from timm.models import is_model_in_modules

from companion.datasets.table import Dataset
from companion.features.backbones import timm_name
from companion.methods.options import Checked, Count, LowRank, Options, Whole, checked
from companion.methods.table import METHODS, Method, default_options, method_names
from companion.system.errors import InputError, unknown

SETTINGS = "backbone", "image_size", "resize", "tune", "recipe", "epochs", "seed"
KONG_PENALTY, FEW_CLASSES = 1e-4, 50  # with the paper's losses, for up to so many classes
PAPER_TUNES = {"nakka": "last-block", "kong": "all"}
TUNING_RATE, GENTLE_RATE = 1e-4, 3e-6  # of a backbone, by `studies.rates`
AUTO = {"method": "bilinear", "backbone": "dinov2", "image_size": 336}
SECOND_LOOK = {"image_size": 294, "resize": "squash"}  # the glance must see all of the image
AUTO_OPTIONS = {
    "matrix_sqrt": True,
    "signed_root": False,
    "class_token": True,
    "token_attention": 5.0,
    "svm_loss": "squares",
    "reduce": 256,
}


@dataclass(frozen=True)
class Spec(Checked):
    """All that says what a model is and how it was trained, with no default left open."""

    method: str
    backbone: str
    image_size: Count
    resize: Literal["crop", "squash"]
    tune: Literal["head", "last-block", "all"]
    recipe: Literal["default", "paper"]
    epochs: Count | None  # None: as the recipe has it
    seed: Whole
    options: Options
    classes: list[str]

    @property
    def pooling(self) -> str:
        return self.method.removeprefix("att-")

    @property
    def attends(self) -> bool:
        return self.method == "attention" or self.method != self.pooling

    @property
    def row(self) -> Method:
        return METHODS[self.pooling]

    def facts(self) -> dict[str, Any]:
        """What runs are named after. An option that format 1 lacked counts only if it is on."""
        facts = asdict(self)
        if not self.options.second_look:
            del facts["options"]["second_look"]
        return facts

    @classmethod
    def stored(cls, record: dict[str, Any]) -> Spec:
        """From what `dataclasses.asdict` made of one. An option that is newer takes its default."""
        method, values = record["method"], record["options"]
        if method not in METHODS and method not in method_names():
            raise InputError(
                f"This model's method, {method!r}, is not known here. Import the code that adds it "
                "to METHODS first, or install the package whose entry point does."
            )
        options = default_options(method)
        if gone := sorted(values.keys() - options.keys()):
            raise InputError(f"This model has the options {gone}, which {method} lacks here.")
        # Format 1 made a float of every custom option.
        whole = {
            k: int(v) for k, v in values.items() if type(options[k]) is int and v and v % 1 == 0
        }
        fields: dict[str, Any] = record | {"options": replace(options, **values | whole)}
        return cls(**fields)


def specify(data: Dataset, method: str = "auto", **given: Any) -> Spec:
    """Fill in every setting that `given` leaves out or at None, and check them all."""
    chosen = {name: value for name in SETTINGS if (value := given.pop(name, None)) is not None}
    settings: dict[str, Any] = {"method": method, "backbone": "vgg16", "image_size": 448}
    settings |= {"resize": data.protocol.resize, "tune": "head", "recipe": "default"}
    settings |= {"epochs": None, "seed": 0}
    defaults: dict[str, Any] = {}
    if method == "auto":
        settings, defaults = settings | AUTO, dict(AUTO_OPTIONS)
        asked = settings | chosen  # it was chosen on a frozen DINOv2, and no other has it unasked
        usual = "dinov2" in str(asked["backbone"]) and asked["tune"] == "head"
        usual &= asked["recipe"] == "default"
        if checked("second_look", given.get("second_look", usual), bool):
            settings |= SECOND_LOOK
            defaults |= {"second_look": True, "token_attention": 0.0}
    elif method == "fc":
        settings["image_size"] = 224
    options = default_options(method := settings["method"])
    if isinstance(options, LowRank):
        defaults |= {"loss": "hinge"} if chosen.get("recipe") == "paper" else {}
        if (defaults | given).get("loss", options.loss) != "smoothed":
            # A class's own images are 1 / C of the mean hinge, while its penalty stays whole: with
            # many classes the penalty wins, and every score sinks to −1. The square is empirical.
            penalty = KONG_PENALTY * min(1, FEW_CLASSES / len(data.classes)) ** 2
            defaults |= {"normalize": "pooled", "penalty": float(f"{penalty:.2g}")}
    if chosen.get("recipe") == "paper":
        paper = METHODS[method.removeprefix("att-")].paper
        settings["tune"] = PAPER_TUNES[paper]
        if paper == "nakka":
            settings |= {"resize": "squash", "image_size": 512 if data.protocol.scenes else 448}
            defaults |= {name: False for name in ("relu", "attention_relu") if name in options}
    elif (asked := settings | chosen)["tune"] != "head":
        # At the rate that suits all of VGG or ResNet, all of DINOv2 forgets what it knew.
        hardy = is_model_in_modules(timm_name(str(asked["backbone"])), ("vgg", "resnet"))
        defaults["backbone_rate"] = TUNING_RATE if hardy or asked["tune"] != "all" else GENTLE_RATE
    for name in given.keys() - options.keys():
        raise unknown(f"option of {method}", name, [*options, *SETTINGS, "device", "precision"])
    spec = Spec(
        **settings | chosen, options=replace(options, **defaults | given), classes=[*data.classes]
    )
    if spec.options.svm_c is None and spec.options.svm_loss != "squares":
        raise InputError("svm_c=None is chosen by leave-one-out, which needs svm_loss='squares'.")
    return replace(spec, backbone=timm_name(spec.backbone))


def departures(data: Dataset, method: str = "auto", **given: Any) -> dict[str, Any]:
    """Those options in `given` that are not what the method would have taken anyway."""
    settings = {name: given.get(name) for name in SETTINGS}
    leading = {k: given[k] for k in ("loss", "second_look") if k in given}  # others follow these
    plain = specify(data, method, **settings).options
    usual = {**specify(data, method, **settings, **leading).options}
    usual |= {k: plain[k] for k in leading}
    return {k: v for k, v in specify(data, method, **given).options.items() if v != usual[k]}
