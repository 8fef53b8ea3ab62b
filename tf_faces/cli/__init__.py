"""The command line, with one module for each command. Only this package uses absl flags."""
