import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from formats.builders import phcx, small_phcx
from psrvote import BadCandidate
from psrvote.formats import parse, read

CLEAN = small_phcx()


def without(element, data=CLEAN):
    return re.sub(rb"(?s)<%s[ >].*?</%s>" % (element, element), b"", data)


@given(data=st.data(), bins=st.integers(4, 70), bandwidth=st.sampled_from([-400, 400]))
def test_any_bytes_come_back_with_the_lowest_band_first(data, bins, bandwidth):
    subints, subbands = (data.draw(arrays(np.uint8, (data.draw(st.integers(1, 6)), bins))) for _ in range(2))
    candidate = parse(phcx(subints, subbands, subints[0], bandwidth=bandwidth), "a.phcx")
    assert np.array_equal(candidate.subints, subints)
    assert np.array_equal(candidate.subbands, subbands[::-1] if bandwidth < 0 else subbands)
    assert np.array_equal(candidate.profile, subints[0])


@given(st.binary(min_size=4, max_size=300), st.lists(st.tuples(st.integers(0, 600), st.sampled_from(" \t\r\n"))))
def test_digits_may_be_broken_by_whitespace_anywhere(values, breaks):
    digits = list(values.hex())
    for place, space in breaks:
        digits.insert(place, space)
    profile = f"<Profile nBins='{len(values)}'>{''.join(digits)}</Profile>".encode()
    document = without(b"SubBands", without(b"SubIntegrations", without(b"Profile")))
    assert parse(document.replace(b"</Section></phcf>", profile + b"</Section></phcf>"), "a.phcx").profile.tolist() == [
        *values
    ]


def test_values_come_from_the_head_and_the_optimised_section():
    found = parse(CLEAN, "a.phcx")
    assert (found.period_s, found.dm, found.ra_deg, found.dec_deg) == (0.25, 50, 120.5, -45.25)
    assert (found.mjd, found.duration_s, found.telescope, found.origin) == (55000.5, 540, "Parkes", "a.phcx")
    assert found.frequencies_mhz == pytest.approx([1250, 1350, 1450, 1550])


def test_the_htru1_dialect_is_read(data):
    found = read(data / "formats/pulsarfeaturelab/HTRU_1_PHCX_Candidate_2.phcx")
    assert (found.subints.shape, found.subbands.shape) == ((18, 64), (16, 64))
    assert (found.period_s, found.dm, found.ra_deg) == (0.33441431135745, 165.75255, 270.962167)
    assert not found.subbands[-2:].any(), "Parkes zaps the top of its band"


def test_the_htru2_dialect_is_read(data):
    found = read(data / "formats/pulsarfeaturelab/HTRU_2_PHCX_Candidate_1.phcx.gz")
    assert (found.subints.shape, found.subbands.shape) == ((32, 128), (16, 128))
    assert (found.period_s, found.dm, found.profile.mean()) == pytest.approx((0.07253779, 621.8582, 83.640625))


@pytest.mark.parametrize(
    "respelt",
    [
        pytest.param(CLEAN.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(CLEAN.replace(b"'", b'"'), id="double quotes"),
        pytest.param(b"\xef\xbb\xbf" + CLEAN, id="byte order mark"),
        pytest.param(CLEAN.partition(b"\n")[2], id="no declaration"),
        pytest.param(re.sub(rb"\n[0-9A-F]+", lambda digits: digits[0].lower(), CLEAN), id="lower-case digits"),
        pytest.param(re.sub(rb"\n([0-9A-F])", rb"\1\n\t", CLEAN), id="lines that split a byte"),
        pytest.param(CLEAN.replace(b"</head>", b"</head><body>").replace(b"</phcf>", b"</body></phcf>"), id="body"),
        pytest.param(CLEAN.replace(b"<Dm>50", b"<!-- <Dm>1</Dm> --><Empty/><Dm>50"), id="comment"),
        pytest.param(CLEAN.replace(b"units='MHz'", b"units='a>b'"), id="bracket in an attribute"),
        pytest.param(CLEAN.replace(b"FFT-pdmpd", b"PDMP"), id="section name"),
        pytest.param(CLEAN.replace(b"nBins='32'", b"NBINS = ' 32 '"), id="attribute's case and spaces"),
        pytest.param(CLEAN.replace(b" nBins", b" note=\"nBins='9'\" xnBins='9' nBins"), id="look-alike attributes"),
    ],
)
def test_other_spellings_of_the_xml_give_the_same_candidate(respelt):
    found, clean = parse(respelt, "a.phcx"), parse(CLEAN, "a.phcx")
    assert respelt != CLEAN
    assert repr(found).replace(found.id, "") == repr(clean).replace(clean.id, "")
    assert np.array_equal(found.subints, clean.subints)


def test_what_the_file_lacks_is_absent():
    found = parse(without(b"head", without(b"Dm")), "a.phcx")
    assert found.dm is found.ra_deg is found.mjd is found.frequencies_mhz is found.telescope is None


@pytest.mark.parametrize("data", [without(b"Dec"), CLEAN.replace(b"-45.25", b"-452.5")], ids=["half", "off the sky"])
def test_an_impossible_position_is_absent(data):
    found = parse(data, "a.phcx")
    assert found.ra_deg is found.dec_deg is None


def test_the_topocentric_period_stands_in_for_a_missing_barycentric_one():
    assert parse(without(b"BaryPeriod"), "a.phcx").period_s == pytest.approx(0.250025)


def test_the_profile_stands_in_for_a_missing_panel():
    found = parse(without(b"SubBands"), "a.phcx")
    assert np.array_equal(found.subbands, [found.profile])


BILLION_LAUGHS = b'<!DOCTYPE a [<!ENTITY a "aaaaaaaaaa"><!ENTITY b "&a;&a;&a;&a;&a;">]><phcf>&b;</phcf>'


@pytest.mark.parametrize(
    ("damaged", "reason"),
    [
        (BILLION_LAUGHS, "unsupported: XML with a DOCTYPE"),
        (b"<phcf>" + b"<a>" * 100_000, "oversized: more than 2,048 XML elements"),
        (b"<phcf>" + b"<a/>" * 100_000 + b"</phcf>", "oversized: more than 2,048 XML elements"),
        (CLEAN.replace(b'nSub="5"', b'nSub="2000000000"'), "oversized: a panel of 2,000,000,000 rows"),
        (CLEAN.replace(b'nSub="5"', b'nSub="-5"'), "corrupt: <SubIntegrations> does not give its size"),
        (CLEAN.replace(b'nSub="5"', b'nSub="6"'), "corrupt: <SubIntegrations> has 160 values, not 6 × 32"),
        (CLEAN.replace(b"\n</Profile>", b"0G</Profile>"), "corrupt: a block of data is not pairs"),
        (CLEAN.replace(b"\n</Profile>", b"0</Profile>"), "corrupt: a block of data is not pairs"),
        (CLEAN.replace(b"</Profile>", b"</Other>"), "corrupt: an XML end tag"),
        (CLEAN.replace(b"<Dm>50.0", b"<Dm>fifty"), "corrupt: <Dm> is not a number"),
        (without(b"BaryPeriod", without(b"TopoPeriod")), "corrupt: the period is 0"),
        (small_phcx(period=1e-300), "corrupt: the period is 1e-300 s"),
        (small_phcx(dm=1e300), "corrupt: the DM is 1e+300"),
        (CLEAN.replace(b">1400<", b">1.4e9<"), "corrupt: the band runs from 1.4e+09"),
        (CLEAN.replace(b"pdmpd", b"other"), "unsupported: no optimised fold"),
        (b"<html></html>", "corrupt: not PHCX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_rejected_with_its_cause(damaged, reason):
    with pytest.raises(BadCandidate, match="^" + re.escape(reason)):
        parse(damaged, "a.phcx")
