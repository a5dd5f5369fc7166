import pytest

from psrvote import config
from psrvote.errors import UsageError
from psrvote.training.recipe import Recipe


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch: 3", "unknown key 'epoch' .did you mean 'epochs'"),
        ("epochs: 0", "epochs: input should be greater"),
        ("noise: .nan", "noise: .*finite"),
        ("sweep: {repeats: 2}", "sweep.shares is missing"),
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("seed: 1\n\tnets: 2", "line 2"),
        ("- a", "key: value"),
        ("a: " + "[" * 5000, "not YAML"),
        ("seed: !!python/object/apply:os.getpid []", "constructor"),
    ],
    ids=range(9),
)
def test_a_faulty_config_gets_one_line(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UsageError, match=cause) as caught:
        config.load(tmp_path / "c.yaml", Recipe)
    assert "\n" not in str(caught.value)


def test_times_and_exponents_mean_what_they_say(tmp_path):
    (tmp_path / "a.yaml").write_text("walltime: 12:00:00\r\ncores: 12")
    assert config.read(tmp_path / "a.yaml") == {"walltime": "12:00:00", "cores": 12}
    (tmp_path / "b.yaml").write_text("\ufefflearning_rate: 1e-3")
    assert config.load(tmp_path / "b.yaml", Recipe).learning_rate == 0.001
