"""Tests that what earlier releases made and promised still holds."""
