"""Exercises that check themselves. Their code is that of the package's own ops."""

from .lessons import LESSONS
from .scripts import script
