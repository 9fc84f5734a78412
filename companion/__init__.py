"""Attentional NetVLAD and low-rank bilinear pooling: the package behind the book."""

import lazy_loader

# The names are in `__init__.pyi`. Each is imported on first use, so that `companion --help` and
# `companion.nn` pay only for themselves.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
