"""Imported by the process that forks the tests' workers. Each would spend most of a small run loading these kernels."""

import pyarrow as pa

import psrvote
from psrvote.images.panels import panel_images
from psrvote.sifting import Signals, find_groups
from psrvote.simulate import draw
from psrvote.store.marks import id_marks

candidates = [psrvote.refine(draw(1, index).candidate()) for index in range(40)]
find_groups(Signals.of(candidates), psrvote.load_model().vote(psrvote.score(candidates)).votes)
psrvote.load_model("images").vote([panel_images(candidates[0])])
id_marks(pa.array([candidates[0].id]))
