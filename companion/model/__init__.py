"""A whole model, from image files to answers, and the file that it is saved in."""

from companion.model.explain import Explanation
from companion.model.model import Model, load

__all__ = ["Explanation", "Model", "load"]
