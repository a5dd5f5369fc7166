"""The page on which people go through a shortlist and label it."""
