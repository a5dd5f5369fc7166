from dataclasses import replace

import numpy as np
import pytest

import psrvote
import running
from psrvote.run import open_run
from psrvote.show.report.cards import briefs, facts
from psrvote.sifting import load_catalogue, match_known
from psrvote.sifting.misplaced import position_faults
from psrvote.sifting.unplaced import match_unplaced
from psrvote.simulate import draw

GMRT, LOFAR = {"low_mhz": 306, "high_mhz": 338}, {"low_mhz": 119, "high_mhz": 151}


@pytest.mark.parametrize(
    ("pulsar_dec", "flux", "header", "fault"),
    [
        (-0.7, 1, {"dec_deg": 0.62}, "lost sign"),
        (-1.4, 15, {"dec_deg": 1.2}, "lost sign"),
        (-0.2, 1, {"dec_deg": 0.2}, "lost sign"),
        (-0.7, 1, {"dec_deg": 0.7, **GMRT}, "lost sign"),
        (-0.7, 1, {"dec_deg": -0.62}, None),
        (-0.1, 1, {"dec_deg": 0.02}, None),
        (-0.9, 1, {"dec_deg": 0.3, **GMRT}, None),
        (0.7, 1000, {"dec_deg": -0.7}, None),
        (-45, 1000, {"dec_deg": -47}, None),
        (-45, "*", {"dec_deg": -47}, None),
        (-45, 1, {"dec_deg": -46}, None),
        (-45, 1, {"dec_deg": -47}, "too far"),
        (-45, "*", {"dec_deg": -50}, "too far"),
        (-45, 1, {"dec_deg": -50, "low_mhz": np.nan, "high_mhz": np.nan}, None),
        (-45, 1, {"dec_deg": np.nan}, None),
        (13.9, 1, {"dec_deg": 11.464, **LOFAR}, "rounded"),
        (13.9, 1, {"dec_deg": 11.5, **LOFAR}, None),
        (11.5, 1, {"dec_deg": 11.464, **LOFAR}, None),
    ],
)
def test_a_wrong_header_is_told_from_a_sidelobe_or_a_wide_beam(signals, tmp_path, pulsar_dec, flux, header, fault):
    record = f"PSRJ J1\nRAJD 270.0000\nDECJD {pulsar_dec:.4f}\nP0 0.100000000\nP1 0\nDM 100.0\nS1400 {flux}\n@\n"
    (tmp_path / "psrcat.db").write_text(record)
    catalogue, seen = load_catalogue(tmp_path / "psrcat.db"), signals(**header)
    matches = match_known(seen, catalogue)
    if not len(matches.rows):
        matches = match_unplaced(seen, catalogue)
    assert position_faults(seen, matches, catalogue).to_pylist() == [fault]
    assert position_faults(seen, replace(matches, chance=np.array([0.1])), catalogue).to_pylist() == [None]


def test_a_lost_sign_is_told_in_the_log_the_shortlist_and_the_card(tmp_path):
    drawn = (draw(3, index, 1) for index in range(999))
    pulsar = next(each for each in drawn if each.truth.snr > 25 and each.fold.observation.centre_mhz > 1000)
    for name, dec_deg in ("wrong", 0.75), ("right", -0.75):
        (tmp_path / f"{name}.pfd").write_bytes(replace(pulsar, suffix=".pfd", position=(285, dec_deg)).file_bytes())
    found = psrvote.refine(psrvote.read(tmp_path / "right.pfd"))
    (known := tmp_path / "known.par").write_text(f"RAJ 19:00:00\nDECJ -00:46:00\nP0 {found.period_s}\nDM {found.dm}")
    options = "--out", tmp_path / "run", "--catalogue", known, "--images", "none", "--min-votes", 1
    assert "position to be wrong: 1" in running.psrvote("run", *tmp_path.glob("*.pfd"), *options).stdout
    rows = running.rows_of(tmp_path / "run" / "shortlist.csv")
    assert {row["dec_deg"]: row["position_fault"] for row in rows} == {"0.75": "lost sign", "-0.75": ""}
    right, wrong = sorted(briefs(open_run(tmp_path / "run").sifting, [0, 1]), key=lambda brief: brief["dec_deg"])
    assert (right["pulsar_ra_deg"], right["pulsar_dec_deg"]) == pytest.approx((285, -46 / 60))
    assert right["position_fault"] is None and "Position" not in dict(facts(right))
    assert {("Position", "wrong: lost sign"), ("Pulsar's Dec", "-00:46:00.0")} < set(facts(wrong))


def test_of_the_real_headers_only_the_rounded_ones_of_lotaas_are_wrong(data, tmp_path):
    folders = [data / "candidates" / name for name in ("lotaas", "ghrss", "htru")]
    options = "--images", "none", "--catalogue", data / "catalogues" / "psr_catalog.txt"
    running.psrvote("run", *folders, "--out", tmp_path / "run", *options)
    wrong = open_run(tmp_path / "run").to_pandas().dropna(subset="position_fault")
    assert wrong.position_fault.tolist() == ["rounded"] * 7 and wrong.path.str.contains("lotaas").all()
