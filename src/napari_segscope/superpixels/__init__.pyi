from .methods import adaptive_slic as adaptive_slic
from .methods import lsc as lsc
from .methods import slic as slic
from .methods import slico as slico
from .modes import mean_shift as mean_shift
from .result import Superpixels as Superpixels
