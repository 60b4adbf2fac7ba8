"""Telling when two images are one picture."""
