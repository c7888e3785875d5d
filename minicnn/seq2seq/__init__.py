"""Training a ConvS2S on text, translating with it, and the folder that it is kept in."""

from .recipes import PRESETS, Recipe
from .search import Hypothesis, beam_search
from .step import mean_loss, train_step
from .training import train
from .translator import Translation, Translator
