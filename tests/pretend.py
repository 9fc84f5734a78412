"""A second device for a machine that has none: `pytest -p tests.pretend`, or import this first.

Its tensors wrap CPU ones. Like a GPU it refuses to mix with the CPU's, and like Apple's it refuses
float64, uneven adaptive pooling, and batch normalisation's backward pass on channels-last input.
A refusal during a backward pass aborts the process.
"""

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE = torch.device("pretend", 0)
CROSSING = {aten.copy_, aten._to_copy, aten.index, aten.index_put_, aten._index_put_impl_}


def check(op, args, kwargs):
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    strays = [t for t in tensors if not isinstance(t, Pretend) and t.ndim]
    if strays and (op not in CROSSING or (args[0].is_cpu and op is not aten.copy_)):
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")
    if op is aten._adaptive_avg_pool2d and args[0].shape[-1] % args[1][-1]:
        raise RuntimeError("Adaptive pool: input sizes must be divisible by output sizes")
    if op is aten.native_batch_norm_backward and not args[1].is_contiguous():
        raise RuntimeError("view size is not compatible with input tensor's size and stride")


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        if inner.dtype in (torch.float64, torch.complex128):
            raise TypeError("The pretend device has no float64")
        layout = inner.shape, inner.stride(), inner.storage_offset()
        made = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=inner.dtype, device=DEVICE)
        made.inner = inner
        return made

    def __repr__(self):
        return f"Pretend({self.inner!r})"

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(twin, self.requires_grad) if hasattr(self, "_is_param") else twin

    def tolist(self):
        return self.inner.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        check(func.overloadpacket, args, kwargs)
        leaves = torch.device(kwargs.get("device") or DEVICE).type != DEVICE.type
        plain, named = tree_map(on_cpu, (args, kwargs))
        result = func(*plain, **named)
        if func._schema.is_mutable and func._schema.returns:
            returned = func._schema.returns[0].alias_info
            if returned and returned.is_write:
                target = kwargs.get("out", args[0])
                if torch.Tag.inplace_view not in func.tags:
                    return target
        if leaves:
            return result
        wrapped = tree_map_only(torch.Tensor, Pretend, result)
        if torch.Tag.inplace_view in func.tags:
            return return_and_correct_aliasing(func, args, kwargs, wrapped)
        return wrapped


def on_cpu(value):
    if isinstance(value, torch.device) and value.type == DEVICE.type:
        return torch.device("cpu")
    return value.inner if isinstance(value, Pretend) else value


def factory(op):
    return lambda *args, **named: Pretend(op(*args, **named | {"device": torch.device("cpu")}))


def copy_from(source, target, non_blocking=False):
    on_cpu(target).copy_(on_cpu(source))
    return target


LIBRARY = torch.library.Library("aten", "IMPL")
LIBRARY.impl("_copy_from", copy_from, "PrivateUse1")
for made in (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.linspace.default),
    *(aten.randperm.default, aten.triu_indices.default),
):
    LIBRARY.impl(made, factory(made), "PrivateUse1")
