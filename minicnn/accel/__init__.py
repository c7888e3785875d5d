"""Faster twins of plain functions. The math never imports them."""
