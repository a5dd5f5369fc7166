from pathlib import Path

import erfa
import numpy as np
import pytest

from psrvote.observatories import barycentric_delay_s, site_of, speed_towards

NO_RADIO_TELESCOPE = {"COE", "VIRGO", "HANFORD", "LIVINGSTON", "GEO600", "KAGRA", "AXIS", "STL_BAT"}
MISTYPED = {"jbmk3", "lapalma", "hamburg"}  # tempo2 has them underground, in Pakistan and 37 km up.
DISPUTED = {"2": "atca", "5": "nanshan", "6": "vla", "k": "fast", "y": "chime"}


@pytest.fixture
def tempo2_table(psrchive):
    """Reads one of tempo2's files on observatories, as lines of words."""
    folder = Path(psrchive.tempo2_data, "observatory")
    return lambda name: [
        words for line in (folder / name).read_text().splitlines() if (words := line.split("#")[0].split())
    ]


def test_every_radio_site_of_tempo2_is_where_tempo2_has_it(tempo2_table):
    rows = [row for row in tempo2_table("observatories.dat") if row[3] not in NO_RADIO_TELESCOPE]
    for *place, name, code in rows:
        site = site_of(code)
        assert site == site_of(name) == site_of(name.lower()) == site_of(code.upper()), name
        ours = erfa.gd2gc(erfa.WGS84, *np.radians([site.longitude_deg, site.latitude_deg]), site.height_m)
        assert (np.linalg.norm(ours - np.array(place, float)) < 2000) != (code in MISTYPED), name
    assert len(rows) > 100


@pytest.mark.parametrize("table", ["aliases", "tempo.aliases"])
def test_the_codes_of_tempo2_and_of_tempo_lead_to_their_sites(tempo2_table, table):
    pairs = [(name, code) for name, *codes in tempo2_table(table) for code in codes if code != "-"]
    for name, code in pairs:
        assert site_of(name) and site_of(code) == site_of(DISPUTED.get(code, name)), code
    assert len(pairs) > 25


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("parkes", ["Parkes Multibeam", "PKS", " Murriyang ", "Parkes64"]),
        ("jodrell", ["Jodrell Bank", "Lovell", "JODRELL_BANK"]),
        ("srt", ["Sardinia Radio Telescope"]),
        ("nancay", ["Nançay", "NRT"]),
        ("gbt", ["Green Bank", "GB"]),
        ("gb140", ["GB43m", "GB 140FT"]),
        ("mwa", ["MWA128T"]),
        ("k7", ["KAT-7"]),
        ("lwasv", ["LWA-SV"]),
        ("effelsberg", ["Effelsberg 100m"]),
        ("gmrt", ["uGMRT"]),
        (None, [None, "", "-", "--", "*", "Fake", "Unknown", "Geocenter", "@", "0", "a dish", "DE699", "HBA"]),
    ],
)
def test_telescopes_are_known_as_files_spell_them(name, spellings):
    assert {site and site.name for site in map(site_of, spellings)} == {name}


@pytest.mark.parametrize("telescope", ["Parkes", "MeerKAT", "FAST", "jb", "SE607HBA", "LWA1", "Nanshan", "Geocenter"])
@pytest.mark.parametrize("day", [54_721, 57_800])
def test_the_delay_and_the_speed_are_tempo2s(psrchive, tmp_path, monkeypatch, telescope, day):
    """tempo2 is asked by the name that we give to dspsr and PulsarX."""
    monkeypatch.chdir(tmp_path)
    site, mjds = site_of(telescope), day + np.arange(256) / 1024
    Path("a.par").write_text(
        "PSRJ J1748-2446\nRAJ 17:48:00\nDECJ -24:45:00\nF0 100\nPEPOCH 55000\nDM 0\nUNITS TDB\nEPHEM DE421\n"
        "CORRECT_TROPOSPHERE N\nNE_SW 0\n"
    )
    Path("a.tim").write_text("FORMAT 1\n" + "".join(f" a 1e9 {mjd} 1 {site.name if site else 'coe'}\n" for mjd in mjds))
    said = psrchive("tempo2", "-output", "general2", "-f", "a.par", "a.tim", "-nofit", "-s", "AT {bat}\n")
    arrivals = np.array([line.split()[1] for line in said.splitlines() if line.startswith("AT ")], np.longdouble)
    theirs = ((arrivals - mjds) * 86_400).astype(float)
    errors = barycentric_delay_s(site, mjds, 267, -24.75) - theirs
    assert np.abs(errors).max() < 50e-6 and np.ptp(errors) < 5e-6
    assert speed_towards(site, mjds[1:-1], 267, -24.75) == pytest.approx(np.gradient(theirs, 84.375)[1:-1], abs=5e-10)
