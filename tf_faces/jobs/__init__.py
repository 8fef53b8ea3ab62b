"""Jobs over files: input discovery, output planning, provenance and atomic outputs."""
