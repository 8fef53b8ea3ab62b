"""Time and memory benchmarks, each reported beside a reference that is measured in the same run."""
