"""The cases of speed.py. A step takes the data directory, and yields Benchmark objects."""
