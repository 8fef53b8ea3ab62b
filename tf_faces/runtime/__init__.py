"""Model files, and running their graphs on LiteRT."""
