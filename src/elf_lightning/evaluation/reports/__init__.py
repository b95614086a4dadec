"""Figures to tables and plots."""
