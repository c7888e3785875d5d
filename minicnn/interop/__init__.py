"""Models from the files of other programs."""

from .bert import convert_bert, load_bert
from .fairseq import convert_fairseq, from_fairseq
from .ultrafastbert import from_ultrafastbert, load_ultrafastbert
