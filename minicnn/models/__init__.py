"""The two published models."""

from .convs2s import ConvS2S, ConvS2SConfig
from .ultrafastbert import BertConfig, UltraFastBERT
