"""The pretrained networks: one declaration per checkpoint, over one builder per family.

Nothing here imports Keras until a network is built.
"""

from . import siglip_text_tower
from .catalog import from_declaration, registry
from .config_json import from_config, read_normalisation
from .families import families  # As an attribute, the function takes the place of its package.
from .loading import converted, load_checkpoint, randomise
from .siglip_text_tower import TEXT_TOWER
from .spec import IMAGENET_MEAN, IMAGENET_STD, BackboneError, BackboneSpec, Checkpoint, Family

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "TEXT_TOWER",
    "BackboneError",
    "BackboneSpec",
    "Checkpoint",
    "Family",
    "converted",
    "families",
    "from_config",
    "from_declaration",
    "load_checkpoint",
    "randomise",
    "read_normalisation",
    "registry",
    "siglip_text_tower",
]
