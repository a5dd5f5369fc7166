"""Training residual networks on panels."""
