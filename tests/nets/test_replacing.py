"""A model is replaced whole, wherever its writer dies and whenever its reader looks."""

import resource
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from killing import left_by_kills
from psrvote.errors import UsageError
from psrvote.nets.folder import MEMORY, REHEARSAL, REPORTS, SWEEP_PLOTS
from psrvote.nets.loading import load_model
from psrvote.training.sweep import SweepPoint, plot_sweep

NOTES = {"notes.txt": b"trained on the 2026 labels", "mine.safetensors": b"not psrvote's"}


def numbered(number, *extras):
    """A committee whose card and files all differ from another number's, though any mixture of them would load."""
    shipped = load_model()
    return replace(
        shipped,
        card=shipped.card.model_copy(update={"training": {"number": number}}),
        layers=tuple(layer * np.float32(1 + number / 1000) for layer in shipped.layers),
        extras={name: {"number": np.array([number])} for name in extras},
    )


def content(model):
    extras = {name: arrays["number"].item() for name, arrays in model.extras.items()}
    return model.card.training["number"], model.fingerprint, extras


def files_in(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def models():
    return numbered(1, MEMORY, REHEARSAL), numbered(2, REHEARSAL), numbered(3, MEMORY)


def saves_killed_at_every_step(model, folder):
    """Copies of `folder`, in which the saving of `model` got ever further."""
    return left_by_kills(folder, model.save, folder)


def test_a_killed_save_leaves_the_old_model_or_the_new_and_the_next_save_tidies_up(models, tmp_path):
    old, new, newest = models
    old.save(tmp_path / "model")
    newest.save(tmp_path / "tidy")
    for name, data in (NOTES | dict.fromkeys(REPORTS, b"of the old model")).items():
        (tmp_path / "model" / name).write_bytes(data)

    found = []
    for folder in saves_killed_at_every_step(new, tmp_path / "model"):
        found.append(content(load_model(folder)))
        assert files_in(folder).items() >= NOTES.items()
        if found[-1] == content(new):
            assert not files_in(folder).keys() & REPORTS
        if (folder / "model.json").exists():  # Other programs see no mixture either.
            visible = shutil.copytree(folder, tmp_path / f"visible{len(found)}", ignore=shutil.ignore_patterns(".*"))
            assert content(load_model(visible)) == found[-1]
        newest.save(folder)
        assert files_in(folder) == files_in(tmp_path / "tidy") | NOTES
    turn = found.index(content(new))
    assert 5 < turn < len(found) - 5
    assert found == [content(old)] * turn + [content(new)] * (len(found) - turn)


def test_a_save_may_be_killed_while_it_tidies_up_after_a_killed_one(models, tmp_path):
    old, new, newest = models
    old.save(tmp_path / "model")
    for folder in saves_killed_at_every_step(new, tmp_path / "model"):
        if not (folder / "model.json").exists():
            break
    found = [content(load_model(copy)) for copy in saves_killed_at_every_step(newest, folder)]
    turn = found.index(content(newest))
    assert turn and found == [content(new)] * turn + [content(newest)] * (len(found) - turn)


def test_a_killed_first_save_leaves_a_whole_model_or_none_and_can_be_repeated(models, tmp_path):
    (tmp_path / "model").mkdir()
    for folder in saves_killed_at_every_step(models[0], tmp_path / "model"):
        try:
            assert content(load_model(folder)) == content(models[0])
        except UsageError as error:
            assert "not a model" in str(error)
        models[1].save(folder)
        assert content(load_model(folder)) == content(models[1])


def test_a_write_that_fails_leaves_the_old_model_as_it_was(models, tmp_path):
    models[0].save(tmp_path)
    (tmp_path / "nets.csv").write_text("of the old model")
    before, limits = files_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # The weights fail half way, as on a full disk.
    try:
        with pytest.raises(OSError, match="too large"):
            models[1].save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files_in(tmp_path) == before


def test_a_reader_gets_whole_models_while_two_writers_replace_them(models, tmp_path):
    for number, model in enumerate(models):
        model.save(tmp_path / str(number))
    script = "import sys, psrvote\nfor _ in range(100): psrvote.load_model(sys.argv[1]).save(sys.argv[2])"
    writers = [subprocess.Popen([sys.executable, "-c", script, name, "0"], cwd=tmp_path) for name in "12"]
    whole, seen = list(map(content, models)), set()
    while any(writer.poll() is None for writer in writers):
        seen.add(whole.index(content(load_model(tmp_path / "0"))))
    assert len(seen) > 1 and [writer.returncode for writer in writers] == [0, 0]


def test_a_loaded_model_keeps_its_own_files_when_its_folder_gets_another(models, tmp_path):
    models[0].save(tmp_path)
    loaded = load_model(tmp_path)
    models[1].save(tmp_path)
    assert content(loaded) == content(models[0])


def test_a_sweeps_plots_are_whole_wherever_their_writer_is_killed(tmp_path):
    (folder := tmp_path / "model").mkdir()
    points, paths = [SweepPoint(0.5, 10, 10, 1, *[0.9, 0.01] * 3)], [folder / name for name in SWEEP_PLOTS]
    plot_sweep(points, 0.5, *paths)
    whole = [path.read_bytes() for path in paths]
    copies = left_by_kills(folder, plot_sweep, points, 0.5, *paths)
    assert all([(copy / name).read_bytes() for name in SWEEP_PLOTS] == whole for copy in copies)
    assert len(copies) > 8 and whole[0].startswith(b"\x89PNG")
