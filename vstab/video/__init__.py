"""Video decoding, encoding and container handling."""
