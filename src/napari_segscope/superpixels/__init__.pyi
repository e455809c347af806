from .methods import slic as slic
from .modes import mean_shift as mean_shift
from .result import Superpixels as Superpixels
