"""Training for any model: the step, the loop, resuming, and the model folder.

To train a new kind of model, subclass `Recipe` and `Task`, and call `train`. To store one and open
it again, use `Contents`, `save` and `Folder`. seq2seq/training.py and seq2seq/storage.py do both.
"""

from . import files, step
from .console import progress_bar
from .folder import Contents, Folder, save
from .recipe import Recipe, setting
from .start import train
from .task import Task
from .typed import check_type, checked
