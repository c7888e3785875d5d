"""Pictures. Each function returns a Matplotlib figure: show it in a notebook, or `.savefig` it."""

from .derivatives import causal_band, step_sizes
from .graphs import graph
from .translation import attention, training_curves
from .trees import tree_regions, tree_traffic
from .variance import variance_by_layer
