from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from killing import left_by_kills
from psrvote import config
from psrvote.errors import UsageError
from psrvote.images.network import standardise
from psrvote.nets.folder import MEMORY
from psrvote.nets.loading import load_model
from psrvote.nets.memory import Memory
from psrvote.training.images import committee as image_training
from psrvote.training.images.committee import augment, train
from psrvote.training.recipe import ImageRecipe, Split

CONFIGS = Path(__file__).parents[2] / "configs"
BRIEF = ImageRecipe(epochs=1, batch_size=8, panels=("time",))


@pytest.fixture(autouse=True)
def on_device(request, monkeypatch):
    """The CPU, on which a seed decides every digit, unless a test asks for each device."""
    name = request.getfixturevalue("device") if "device" in request.fixturenames else "cpu"
    monkeypatch.setattr(image_training, "best_device", lambda: name)


@pytest.fixture
def few(simulated):
    images, labels = simulated
    rows = np.append(np.flatnonzero(labels)[:10], np.flatnonzero(~labels)[:30])
    return images[rows], labels[rows]


def test_a_net_learns_from_few_pulsars_among_many_non_pulsars(simulated, device):
    images, labels = simulated
    rows = np.append(np.flatnonzero(labels[:400])[:25], np.flatnonzero(~labels[:400]))
    model = train(images, labels, ImageRecipe(epochs=5, batch_size=32, panels=("time",), anneal=True), rows=rows)
    outputs = model.outputs(images[400:])[:, 0]
    assert roc_auc_score(labels[400:], outputs) > 0.8
    assert (outputs[labels[400:]] > 0.5).mean() > 0.5


def test_the_seed_decides_the_net_whether_images_are_in_memory_or_on_disk(few, tmp_path):
    images, labels = few
    np.save(tmp_path / "images.npy", images)
    first = train(images, labels, BRIEF)
    assert train(np.load(tmp_path / "images.npy", mmap_mode="r"), labels, BRIEF).fingerprint == first.fingerprint
    assert train(images, labels, BRIEF.model_copy(update={"seed": 1})).fingerprint != first.fingerprint


def test_an_interrupted_training_resumes_and_ends_with_the_same_nets(few, device, tmp_path, monkeypatch):
    recipe, saved, save = BRIEF.model_copy(update={"nets": 2, "anneal": True}), [], image_training.save_checkpoint

    def save_and_stop_once(*arguments):
        save(*arguments)
        saved.append(arguments[-1])
        if len(saved) == 10:
            raise KeyboardInterrupt

    monkeypatch.setattr(image_training, "CHECKPOINT_EVERY_S", 0)
    monkeypatch.setattr(image_training, "save_checkpoint", save_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        train(*few, recipe, checkpoint=tmp_path)
    resumed = train(*few, recipe, checkpoint=tmp_path)

    assert saved == 2 * list(range(1, 8))
    unbroken = train(*few, recipe).outputs(few[0])
    assert resumed.outputs(few[0]) == pytest.approx(unbroken, rel=0, abs=0.05 * (device == "cuda"))


def test_a_checkpoint_of_other_data_or_a_damaged_one_is_passed_over(few, tmp_path):
    images, labels = few
    expected = train(images, labels, BRIEF).fingerprint
    train(images[:, ::-1], labels, BRIEF, checkpoint=tmp_path)
    assert train(images, labels, BRIEF, checkpoint=tmp_path).fingerprint == expected
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:5000])
    assert train(images, labels, BRIEF, checkpoint=tmp_path).fingerprint == expected


def test_a_checkpoint_is_whole_wherever_its_writer_is_killed(tmp_path):
    module, path = torch.nn.Linear(3, 1), tmp_path / "checkpoints" / "net.safetensors"
    path.parent.mkdir()
    optimiser = torch.optim.Adam(module.parameters())
    module(torch.ones(3)).backward()
    optimiser.step()
    image_training.save_checkpoint(path, module, optimiser, 1)
    copies = left_by_kills(path.parent, image_training.save_checkpoint, path, module, optimiser, 2)
    restored = [image_training.restore_checkpoint(copy / path.name, module, optimiser) for copy in copies]
    assert len(restored) > 3 and restored == sorted(restored) and set(restored) == {1, 2}


def test_a_saved_committee_declares_its_input_and_votes_as_before(few, tmp_path):
    model = train(*few, ImageRecipe(nets=3, epochs=1, batch_size=32, panels=("frequency",)))
    model.save(tmp_path)
    loaded = load_model(tmp_path)
    assert (loaded.input, loaded.size, loaded.fingerprint) == ("panels", 3, model.fingerprint)
    votes = loaded.vote(few[0])
    assert (votes.outputs == model.outputs(few[0])).all()
    assert len(np.unique(votes.outputs, axis=1).T) == 3


def test_a_split_trains_on_its_counts_and_tests_on_others(few):
    split = Split(pulsars=6, non_pulsars=20, test_pulsars=4, test_non_pulsars=5)
    model = train(*few, ImageRecipe(epochs=1, batch_size=8, split=split))
    seen = Memory.from_arrays(model.extras[MEMORY]).seen(few[0], None, 1)[:, 0]
    assert (seen[few[1]].sum(), seen[~few[1]].sum()) == (6, 20)
    recalls = (model.logits(few[0][few[1] & ~seen])[:, 0] > 0).mean(axis=0)
    assert [(t["panel"], t["pulsars"], t["non_pulsars"], t["recall"]) for t in model.card.training["test"]] == [
        ("time", 4, 5, recalls[0]),
        ("frequency", 4, 5, recalls[1]),
    ]


def test_too_little_data_is_refused_before_training(few):
    images, labels = few
    with pytest.raises(UsageError, match="needs 1,196 pulsars and 10,500 non-pulsars, and there are 10 and 30"):
        train(images, labels, config.load(CONFIGS / "images-medlat.yaml", ImageRecipe))
    with pytest.raises(UsageError, match="both classes"):
        train(images, labels, BRIEF, rows=np.flatnonzero(labels))
    with pytest.raises(UsageError, match="needs a label"):
        train(images, labels[1:], BRIEF)


def test_batches_are_balanced_and_show_every_candidate_in_turn():
    classes = np.arange(100, 140), np.arange(3)
    batches = np.stack(list(image_training.balanced_rows(classes, 4, (0, 0), range(30))))
    assert sorted(batches[:10, :4].ravel()) == list(classes[0])
    assert np.bincount(batches[:, 4:].ravel()).tolist() == [40, 40, 40]
    assert (np.stack(list(image_training.balanced_rows(classes, 4, (0, 0), range(17, 30)))) == batches[17:]).all()


def test_augmented_copies_differ_but_keep_the_pulse_and_the_zapped_rows():
    image = torch.tensor(np.random.default_rng(0).normal(96, 20, (48, 48)), dtype=torch.uint8)
    image[:, 24] = 250
    image[22:26] = 96
    copies = augment(standardise(image.expand(200, 48, 48)), torch.Generator().manual_seed(0))[:, 0]
    assert len(copies.unique(dim=0)) > 100
    assert ((copies.mean(dim=1).argmax(dim=1) - 24).abs() <= 2).all()
    assert (copies[:, 22:26] == 0).all()


def test_the_commented_recipe_holds_the_defaults_and_the_others_are_valid():
    assert config.load(CONFIGS / "images.yaml", ImageRecipe) == ImageRecipe()
    assert config.load(CONFIGS / "images-committee.yaml", ImageRecipe).nets == 10
