"""A shim for older tools: the metadata lives in pyproject.toml."""

from setuptools import setup

setup()
