"""A survey's pointings, in which one source is seen in many beams and on many days."""

from psrvote.simulate.pointings.detections import draw_detections
from psrvote.simulate.pointings.files import write_detections
from psrvote.simulate.pointings.plan import SurveyPlan

__all__ = ["SurveyPlan", "draw_detections", "write_detections"]
