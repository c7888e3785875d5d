"""BERT at work: pretraining, filling masks, fine-tuning, and fitting trees to dense layers."""

from .classification import FinetuneRecipe
from .classifier import Classifier, load
from .finetuning import finetune
from .language_model import LanguageModel
from .pretraining import PRESETS, PretrainRecipe, pretrain
from .trees import fit_trees
