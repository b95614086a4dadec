"""Samples as they form, in a page, an animation, a terminal and the demo. In each, a text stays text."""
