"""The stream of an unchanged Delta generator."""
