"""What a worker does with one block."""
