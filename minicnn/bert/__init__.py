"""BERT at work: pretraining, filling masks, fine-tuning, and fitting trees to dense layers."""

from .classifier import Classifier, load
from .finetuning import FinetuneRecipe, finetune
from .language_model import LanguageModel
from .pretraining import PRESETS, PretrainRecipe, pretrain
from .trees import fit_trees
