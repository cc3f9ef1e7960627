"""Finding, labelling, decoding, caching, splitting and batching images."""
