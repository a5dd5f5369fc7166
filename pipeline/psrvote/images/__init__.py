"""The residual network: a second opinion from a candidate's two panels, each brought to 48×48."""
