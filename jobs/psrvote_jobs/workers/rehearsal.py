"""A first run's workers all need the same kernel at once, so all but one wait. A spare process compiles others."""

import numpy as np

from psrvote.candidate import Candidate
from psrvote.images.opinion import shipped_viewer
from psrvote.images.panels import SIDE, panel_images
from psrvote.scores import PHYSICAL, score
from psrvote.scores.facts import FACTS
from psrvote.show.report.curves import dm_curve
from psrvote.sifting import Signals, find_groups
from psrvote.sifting.galaxy import along_sight_lines
from psrvote.store.voting import model_in
from psrvote_jobs.workers.score_task import ScoreTask


def rehearse(task: ScoreTask) -> None:
    """Take a made-up fold through all that follows reading, which the workers are busy with."""
    # The types are those of a real run, or these would be compiled in vain.
    panel = np.random.default_rng(0).random((16, 64), np.float32)
    fold = Candidate(panel, panel, np.ones(64), 1.0, 10.0, np.linspace(1200, 1500, 16))
    # The longest comes first.
    scores, images, model = score([fold]), panel_images(fold), model_in(task.folder.model(task.model))
    if model.score_set == PHYSICAL.name:
        model.vote(scores)
    shipped_viewer().images.outputs(images[None])  # All residual nets share one kernel.
    find_groups(Signals.from_facts(np.full((2, len(FACTS)), 10.0)), np.full(2, 10))
    along_sight_lines(np.ones(2), np.ones(2), np.ones(2))
    dm_curve(images[1], np.linspace(1200, 1500, SIDE), 1.0, 10.0, 1.0)
