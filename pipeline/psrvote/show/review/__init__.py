"""The page on which people go through a run's groups and label them."""
