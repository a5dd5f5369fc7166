"""Simulated pulsars, noise and interference, from any telescope between 100 MHz and 3 GHz."""

from psrvote.simulate.scene import draw
from psrvote.simulate.simulated import Simulated, Truth
from psrvote.simulate.survey import measure_survey, write_scores, write_survey

__all__ = ["Simulated", "Truth", "draw", "measure_survey", "write_scores", "write_survey"]
