"""Texts to figures."""
