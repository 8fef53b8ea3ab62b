"""Synthetic training examples: portraits, occluders, lights, cameras and the shadow image model."""
