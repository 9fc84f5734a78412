"""What the chapters stand on: their settings, their figures and their sliders."""

import lazy_loader

# The names are in `__init__.pyi`. Each is imported on first use, so that `companion run` and
# `companion lab` never load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
