"""Models from the weights that the authors' code saves."""

from .fairseq import convert_fairseq, from_fairseq
from .ultrafastbert import from_ultrafastbert, load_ultrafastbert
