from . import nn as nn
from .datasets import load_dataset as load_dataset
from .methods.initialize import initialize as initialize
from .model import load as load
from .system.errors import InputError as InputError
from .training.fit import fit as fit
