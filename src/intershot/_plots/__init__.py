"""Figures of the labelled results."""
