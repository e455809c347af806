from .brain import brain_phantom as brain_phantom
from .head import HeadSample as HeadSample
from .head import head_phantom as head_phantom
from .inspection import cracked_tile as cracked_tile
from .inspection import four_class_phantom as four_class_phantom
from .noise import add_noise as add_noise
from .nuclei import nuclei_phantom as nuclei_phantom
from .sample import Sample as Sample
