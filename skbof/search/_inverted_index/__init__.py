"""The ASMK* inverted index: its vocabulary, image encoding, shards and file format."""
