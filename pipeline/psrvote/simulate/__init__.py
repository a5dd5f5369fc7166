"""Simulated pulsars, noise and interference, from any telescope between 100 MHz and 3 GHz."""

from psrvote.simulate.pointings import SurveyPlan, draw_detections, write_detections
from psrvote.simulate.scene import Simulated, Truth, draw
from psrvote.simulate.survey import measure_survey, write_scores, write_survey

__all__ = [
    "Simulated",
    "SurveyPlan",
    "Truth",
    "draw",
    "draw_detections",
    "measure_survey",
    "write_detections",
    "write_scores",
    "write_survey",
]
