"""Evaluation of shadow removal and lighting estimation, with one module for each type of test set."""
