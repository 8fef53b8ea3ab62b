"""Keras layers and the bundled networks."""
