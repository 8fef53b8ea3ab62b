"""Landmarks, crops, dense face maps, the mean face and spherical harmonics."""
