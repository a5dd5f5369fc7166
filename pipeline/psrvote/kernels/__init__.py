"""Compiling hot loops, and the vectors and products that they are made of."""
