"""Signatures, crop operations and the converter for SavedModel and LiteRT."""
