"""Pretrained networks from timm, cut into a frozen trunk and a tail that may be trained."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from timm.models import VGG, ConvNeXt, ResNet, VisionTransformer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from companion.features import second_look as looks
from companion.features import winograd
from companion.system.cache import cache_dir
from companion.system.errors import InputError, unknown
from companion.system.files import stamp

BACKBONES = {
    "vgg16": "vgg16.tv_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "convnext": "convnext_tiny.fb_in22k",
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
}


def timm_name(backbone: str) -> str:
    """The timm model that one of our short names, or a timm name, stands for."""
    name = BACKBONES.get(backbone, backbone)
    if not timm.is_model(name):
        raise InputError(f"{unknown('backbone', backbone, BACKBONES)} Any timm name works too.")
    return name


def fetch_weights(backbone: str) -> Path:
    """The file of a backbone's pretrained weights. The network is used only if it isn't here."""
    name = timm_name(backbone)
    supplied = cache_dir() / "weights" / f"{name}.safetensors"
    if supplied.exists():
        return supplied
    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
        source = (config.hf_hub_id if config else None) or f"timm/{name}", "model.safetensors"
        stored = try_to_load_from_cache(*source)
        return Path(stored if isinstance(stored, str) else hf_hub_download(*source))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well
        raise InputError(
            f"The weights of {name} could not be downloaded ({type(error).__name__}). Get "
            f"model.safetensors from https://huggingface.co/timm/{name} on another machine, and "
            f"save it as {supplied}, or pass its path as weights= (--weights)."
        ) from error


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Turn off dropout and batch statistics for a while, whatever mode a user has left on."""
    training = [layer for layer in module.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


class Body(nn.Module):
    """A timm network without its classifier: uint8 images in, a map or tokens out."""

    mean: Tensor
    std: Tensor

    def __init__(self, net: nn.Module, config: dict) -> None:
        super().__init__()
        self.net = net
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(config[name]).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.net.forward_features((pixels - self.mean) / self.std)  # type: ignore[operator]
        return x.movedim(-1, 1) if getattr(self.net, "output_fmt", None) == "NHWC" else x


def _detach_last_block(net: Any) -> nn.Module | None:
    """Take the last block out of `net` and return it, for the families whose layout we know."""
    block: nn.Module | None = None
    if isinstance(net, VGG):
        pools = [i for i, layer in enumerate(net.features) if isinstance(layer, nn.MaxPool2d)]
        # Stop before the last ReLU and pooling: both papers start from there.
        block, net.features = net.features[pools[-2] + 1 : -2], net.features[: pools[-2] + 1]
        del net.pre_logits
    elif isinstance(net, ResNet):
        block, net.layer4 = net.get_submodule("layer4"), nn.Identity()
    elif isinstance(net, ConvNeXt):
        block, net.stages = nn.Sequential(net.stages[-1], net.norm_pre), net.stages[:-1]
        net.norm_pre = nn.Identity()
    elif isinstance(net, VisionTransformer):
        block, net.blocks = nn.Sequential(net.blocks[-1], net.norm), net.blocks[:-1]
        net.norm = nn.Identity()
    return block


def _usable(net: nn.Module, size: int) -> int:
    """A ViT would drop the pixels that fill no patch, and its maps would no longer line up."""
    patch = net.patch_embed.patch_size[0] if isinstance(net, VisionTransformer) else 1
    return max(patch, size - size % patch)


def _stem(body: Any, size: int) -> Any:
    """What a ViT does before its first block, for images of another size."""
    stem = copy.deepcopy(body, {id(body.net.blocks): nn.Sequential()})
    stem.net.set_input_size(img_size=(size, size))
    return stem


class _Fc6(nn.Conv2d):
    """On one window this is a matrix product. A convolution would first rearrange its 400 MB."""

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.kernel_size:
            return super().forward(x)
        window, weight = (t.movedim(1, -1).flatten(1) for t in (x, self.weight))
        return nn.functional.linear(window, weight, self.bias)[..., None, None]


class _ToWindow(nn.Module):
    """`nn.AdaptiveAvgPool2d(7)` as two products: MPS refuses sizes that 7 does not divide."""

    def __init__(self, shrinks: bool) -> None:
        super().__init__()
        self.shrinks = shrinks

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] == 7 or (x.shape[-1] > 7 and not self.shrinks):
            return x
        shares = nn.functional.adaptive_avg_pool1d(torch.eye(x.shape[-1]), 7).to(x)
        return shares.T @ x @ shares


class _NoRandomStart(TorchFunctionMode):
    """Skip drawing weights that a file will replace: for VGG, that takes longer than reading it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in (
            "uniform_",
            "normal_",
            "kaiming_uniform_",
            "erfinv_",
        ):
            target = args[0] if args else kwargs["tensor"]
            # Other tensors are drawn, or an initialiser that redraws outliers might never end.
            if isinstance(target, nn.Parameter):
                return target
        return func(*args, **kwargs or {})


def _create(name: str, weights: Path | None) -> Any:
    """The network, with all its weights from the file. Its classifier may be any, or missing."""
    if weights is None:
        return timm.create_model(name)
    with suppress(RuntimeError, SafetensorError, UnpicklingError, EOFError):
        whole = timm.models.load_state_dict(str(weights))
        names = getattr(timm.get_pretrained_cfg(name), "classifier", None) or ()
        own = tuple(f"{layer}." for layer in ([names] if isinstance(names, str) else names))
        bare = {key: tensor for key, tensor in whole.items() if not key.startswith(own)}
        # Only timm can tell the classifier in a file of torchvision's, as it renames the keys.
        attempts: list[tuple[dict, dict]] = [(bare, {"num_classes": 0}), (whole, {})]
        for state, classes in attempts:
            with suppress(RuntimeError, KeyError):
                source = {"state_dict": state, "custom_load": False} | classes
                return timm.create_model(name, True, pretrained_cfg_overlay=source, **classes)
    raise InputError(f"{weights} does not hold timm's weights for {name}.")


def _build(name: str, size: int, dense: str | None, weights: Path | None) -> tuple[nn.Module, ...]:
    with _NoRandomStart():
        net = _create(name, weights)
    net.reset_classifier(0)
    winograd.adopt(net)
    if hasattr(net, "set_input_size"):
        size = _usable(net, size)
        net.set_input_size(img_size=(size, size))
    top: nn.Module = nn.Identity()
    if dense:
        if not isinstance(net, VGG):
            raise InputError(
                f"{dense!r} is VGG's own fully connected layers, and {name} has none. "
                "Use backbone='vgg16', or 'probe' for this backbone's usual classifier."
            )
        # fc6 reads 7 × 7 places. `fc` brings the map to that size; `fc-conv` slides over it.
        resize = _ToWindow(shrinks=dense == "fc")
        net.pre_logits.fc1.__class__ = _Fc6
        top = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), resize, net.pre_logits)
    block = _detach_last_block(net)
    return Body(net, net.pretrained_cfg), block or nn.Identity(), top


@lru_cache(maxsize=1)
def _build_once(name: str, size: int, weights: Path, _stamp: tuple) -> tuple[nn.Module, ...]:
    """Spare a sweep from reading the same file for every fit."""
    return _build(name, size, None, weights)


class Backbone(nn.Module):
    """Images to descriptors, as `tail(trunk(pixels))`. What the trunk gives can be cached.

    `tune` places the cut. `dense` (`fc` or `fc-conv`) adds VGG's fully connected layers to the
    tail. Without `weights` the parameters hold nothing until they are loaded. With `second_look`,
    the images have twice the network's `look` a side, so that there is detail left to enlarge.
    """

    def __init__(
        self,
        name: str,
        size: int,
        tune: str,
        dense: str | None,
        weights: Path | None,
        second_look: bool = False,
    ) -> None:
        super().__init__()
        if weights and not dense:
            parts = copy.deepcopy(_build_once(name, size, weights, stamp(weights)))
        else:
            parts = _build(name, size, dense, weights)
        self.name, self.dense = name, dense
        self.body, self.block, self.top = parts
        if tune == "last-block" and isinstance(self.block, nn.Identity):
            raise InputError(
                f"tune='last-block' knows the blocks of VGG, ResNet, ConvNeXt and ViT, and {name} "
                "is none of them. Use tune='head' or tune='all'."
            )
        self.cut = {"all": 0, "last-block": 1, "head": 2}[tune]
        net = self.body.get_submodule("net")
        self.before_relu = isinstance(net, VGG) and not dense
        self.has_token = getattr(net, "cls_token", None) is not None
        self.prefix = getattr(net, "num_prefix_tokens", 0)
        self.can_look_twice = (
            tune == "head" and isinstance(net, VisionTransformer) and self.has_token
        )
        self.second_look = second_look and self.can_look_twice
        self.look = _usable(net, size)
        self.size = self.look * (1 + self.second_look)
        self.flips = (0,) if self.second_look else (0, 1)
        self.stem: Any = (
            _stem(self.body, _usable(net, self.look // 2)) if self.second_look else None
        )
        self.requires_grad_(False).eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.hidden_shape, self.locations, self.dim = self._shapes()

    def _shapes(self) -> tuple[tuple[int, ...], int, int]:
        """Find the sizes by running on tensors that have a shape and no data."""
        tensors = [*self.named_parameters(), *self.named_buffers()]
        empty = copy.deepcopy(self, {id(t): t.to("meta") for _, t in tensors})
        net = self.body.get_submodule("net")
        try:
            hidden = empty.trunk(torch.empty(1, 3, self.look, self.look, device="meta"))
            last = empty.halves()[1](hidden)
        except Exception as error:  # each of timm's families fails in its own way
            raise InputError(
                f"{self.name} cannot take image_size={self.look}: {error}. It was trained at "
                f"{getattr(net, 'pretrained_cfg')['input_size'][-1]} px."  # noqa: B009
            ) from error
        if isinstance(last, Tensor) and last.ndim in (3, 4):
            _, places, dim = empty.tail(hidden)[0].shape
            square = math.isqrt(places) ** 2 == places and (places > 1 or last.ndim == 4)
            if square and (self.dense or dim == net.num_features):
                return tuple(hidden.shape[1:]), places, dim
        raise InputError(
            f"{self.name} does not end in one square map of descriptors, so it has nothing to "
            f"pool. Choose another backbone, such as {', '.join(BACKBONES)}."
        )

    def halves(self) -> tuple[nn.Sequential, nn.Sequential]:
        """The modules of the trunk and those of the tail."""
        steps = self.body, self.block, self.top
        return nn.Sequential(*steps[: self.cut]), nn.Sequential(*steps[self.cut :])

    def trunk(self, pixels: Tensor) -> Tensor:
        """[B, 3, S, S] in 0..255 -> whatever the tail starts from."""
        return self.halves()[0](pixels)

    def tail(self, hidden: Tensor) -> tuple[Tensor, Tensor | None]:
        """-> descriptors [B, N, D], row by row, and a ViT's class token [B, D]."""
        x = self.halves()[1](hidden)
        if x.ndim == 4:
            return x.movedim(1, -1).flatten(1, 2), None
        return x[:, self.prefix :], x[:, 0] if self.has_token else None

    def glance(self, pixels: Tensor) -> Tensor:
        """The class token's attention [B, N] in a first look, with a quarter of the patches."""
        small = looks.shrink(pixels, self.stem.net.patch_embed.img_size[0])
        tokens = self.body.get_submodule("net.blocks")(self.stem(small))
        return looks.token_gaze(self.block.get_submodule("0"), tokens, self.prefix)

    def views(self, pixels: Tensor, flips: Sequence[int]) -> list[Tensor]:
        """The trunk's output for the image (0) and its mirror (1), or for the second look alone."""
        if not self.second_look:
            return [self.trunk(pixels.flip(-1) if flip else pixels) for flip in flips]
        tokens = self.body(looks.enlarge(pixels, looks.region(self.glance(pixels)), self.look))
        gaze = looks.token_gaze(self.block.get_submodule("0"), tokens, self.prefix)
        return [looks.weigh(self.block(tokens), gaze)]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.tail(*self.views(pixels, [0]))
