"""Decoding and encoding of photos and videos. Nothing in this package depends on face processing."""
