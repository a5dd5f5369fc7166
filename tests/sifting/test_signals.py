import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrvote.sifting import Signals, find_groups, load_catalogue, match_known
from psrvote.sifting.plane import count_on_plane

ANY = st.floats() | st.sampled_from([0.0, -1.0, 1e-8, 1e8])


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    path = tmp_path_factory.mktemp("catalogue") / "psrcat.db"
    path.write_text("PSRJ J1800-2000\nRAJ 18:00:00\nDECJ -20:00:00\nF0 10.000000\nDM 100.0\n")
    return load_catalogue(path)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(st.dictionaries(st.sampled_from(Signals.__match_args__), st.lists(ANY, min_size=8, max_size=8), max_size=4))
def test_absurd_values_in_some_files_do_not_disturb_the_sifting_of_others(signals, catalogue, absurd):
    seen = signals(period_s=np.full(10, 0.1))
    for name, values in absurd.items():
        getattr(seen, name)[2:] = values
    seen = seen.plausible()
    matches = match_known(seen, catalogue)
    assert matches.rows[:2].tolist() == [0, 1]
    assert ((matches.chance >= 0) & (matches.chance <= 1)).all()
    groups = find_groups(seen, np.ones(10, int))
    assert groups.group[0] == groups.group[1]
    assert count_on_plane(seen.period_s, seen.dm).sum() >= 2


def test_signals_from_arrays_need_no_file_pulses(signals):
    given = signals(period_s=[0.1, 0.05, 0.37], snr=[30, 20, 10])
    without = Signals(**{name: values for name, values in vars(given).items() if name != "file_pulses"})
    assert find_groups(without.plausible()[:], np.ones(3, int)).group.tolist() == [1, 1, 2]
