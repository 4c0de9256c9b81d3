"""Figures and HTML pages. They draw results and compute none."""
