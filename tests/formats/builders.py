"""Small files of each format, written from the formats' descriptions and sharing nothing with the readers.

The simulator's writers make only what it simulates. These also make the odd and the old.
"""

import base64
import json
import struct

import numpy as np

DELAY_S = 1 / 2.41e-4


def pulse(bins, phase=0.25, width=0.02):
    """Gaussians of this deviation in turns, one for each of `phase`."""
    distance = (np.arange(bins) / bins - np.asarray(phase)[..., None] + 0.5) % 1 - 0.5
    return np.exp(-0.5 * (distance / width) ** 2)


def stretched(rows):
    above = rows - rows.min(axis=-1, keepdims=True)
    return np.round(255 * above / above.max(axis=-1, keepdims=True)).astype(np.uint8)


def phcx(subints, subbands, profile, *, period=0.25, dm=50.0, bandwidth=-400, plane=None, dms=(), search=None, best=""):
    def block(name, values):
        size = f"nBins='{values.shape[-1]}'" + (f' nSub="{len(values)}"' if values.ndim == 2 else "")
        digits = values.tobytes().hex("\n", -40).upper()
        return f"<{name} {size} format='02X' min='0' max='1'>\n{digits}\n</{name}>"

    def snr_block(values, dms):
        index = f"<DmIndex nVals='{len(dms)}'>{' '.join(map(str, dms))}</DmIndex>"
        return "" if values is None else f"<SnrBlock>{index}{block('DataBlock', values.ravel())}</SnrBlock>"

    return f"""<?xml version='1.0'?>
<phcf><head><Telescope>Parkes</Telescope><Coordinate><RA>120.5</RA><Dec>-45.25</Dec></Coordinate>
<CentreFreq units='MHz'>1400</CentreFreq><BandWidth>{bandwidth}</BandWidth>
<MjdStart>55000.5</MjdStart><ObservationLength>540</ObservationLength></head>
<Section name='FFT'><BestValues><BaryPeriod>9</BaryPeriod><Dm>9</Dm></BestValues>
{snr_block(search, ())}</Section>
<Section name='FFT-pdmpd'><BestValues><TopoPeriod>{period * 1.0001}</TopoPeriod>
<BaryPeriod>{period}</BaryPeriod><Dm>{dm}</Dm>{best}</BestValues>
{block("SubIntegrations", subints)}{block("SubBands", subbands)}{block("Profile", profile)}
{snr_block(plane, dms)}</Section></phcf>
""".encode()


def small_phcx(seed=0, **options):
    rng = np.random.default_rng(seed)
    cube = 2 * pulse(32) + rng.normal(size=(5, 4, 32))
    return phcx(stretched(cube.sum(1)), stretched(cube.sum(0)), stretched(cube.sum((0, 1))), **options)


def pfd(cube, *, period=0.1, folded_period=None, dm=30.0, order="<", position=(b"12:30:00", b"-00:30:00"), **other):
    """A topocentric fold of 10 s sub-integrations, in sub-bands of one 2 MHz channel from 300 MHz up.

    `other` replaces any of the values that are named below.
    """
    parts, bands, bins = cube.shape
    values = {
        **{"name": b"ACCEL_Cand_1", "samples": 10_000.0, "mjds": (58000.25, 0), "orbit": np.zeros(7)},
        **{"topo": (0, period, 0, 0), "bary": (0, 0, 0, 0), "fold": (0, 1 / (folded_period or period), 0, 0)},
        **other,
    }
    dms = np.linspace(dm - 20, dm + 20, 5 if bands > 1 else 0)
    statistics = np.tile([0.0, 0, 1, bins, 0, 1, 1], (parts, bands, 1))
    statistics[:, :, 0] = np.reshape(values["samples"], (-1, 1))
    header = struct.pack(order + "12i", len(dms), 1, 1, bands, parts, bins, bands, 1, 2, 2, 3, 2)
    for text in (b"beam.fil", values["name"], b"GMRT", b"plot.ps/CPS"):
        header += struct.pack(order + "i", len(text)) + text
    if position:
        header += struct.pack("16s16s", *position)
    header += struct.pack(order + "9d", 1e-3, 0, 1, *values["mjds"], 0, 300, 2, dm)
    for spin in ("topo", "bary", "fold"):
        header += struct.pack(order + "f4x3d", *values[spin])
    reals = np.concatenate((values["orbit"], dms, [period, 0], cube.ravel(), statistics.ravel()))
    return header + reals.astype(order + "f8").tobytes()


def small_pfd(seed=0, bands=4, **options):
    delays = DELAY_S * 30 * ((300 + 2 * np.arange(bands)) ** -2.0 - (298 + 2 * bands) ** -2.0)
    noise = np.random.default_rng(seed).normal(size=(5, bands, 32))
    return pfd(3 * pulse(32, 0.25 + delays / 0.1) + noise, **options)


def fits_header(**cards):
    text = ""
    for key, value in cards.items():
        if value is not None:
            shown = f"'{value:8}'" if isinstance(value, str) else f"{'T' if value is True else value:>20}"
            text += f"{key:8}= {shown} / a comment".ljust(80)[:80]
    text += "END"
    return (text + " " * (-len(text) % 2880)).encode()


def fits_table(name, columns, **cards):
    """`columns` maps names to arrays with a first axis of rows. None leaves a column out."""
    columns = {key: np.asarray(value) for key, value in columns.items() if value is not None}
    cells = []
    for number, (key, values) in enumerate(columns.items(), 1):
        big_endian = np.ascontiguousarray(values, values.dtype.newbyteorder(">"))
        cells.append(big_endian.reshape(len(values), -1).view(np.uint8))
        code = {"i2": "I", "i4": "J", "i8": "K", "f4": "E", "f8": "D"}.get(values.dtype.str[1:], "A")
        repeat = cells[-1].shape[1] // (1 if code == "A" else values.itemsize)
        cards |= {f"TTYPE{number}": key, f"TFORM{number}": f"{repeat}{code}"}
    rows = np.hstack(cells)
    shape = {"NAXIS": 2, "NAXIS1": rows.shape[1], "NAXIS2": len(rows), "PCOUNT": 0, "GCOUNT": 1}
    header = fits_header(XTENSION="BINTABLE", BITPIX=8, **shape, TFIELDS=len(columns), **cards, EXTNAME=name)
    return header + rows.tobytes() + bytes(-rows.size % 2880)


def dispersed(frequencies, periods, bins=64, dm=30.0):
    """Sub-integrations × one polarisation × channels × bins of a pulse at phase 0.25 at 1400 MHz."""
    delays = DELAY_S * dm * (np.asarray(frequencies) ** -2.0 - 1400**-2.0)
    return pulse(bins, 0.25 + delays / np.asarray(periods)[:, None], 0.04)[:, None]


def psrfits(cube, frequencies, periods, *, tables=b"", primary=(), cards=(), columns=()):
    """An archive of 60 s sub-integrations. The last three options add to, or replace, what it would hold."""
    parts, polarisations, channels, bins = cube.shape
    offsets = ((cube.max(-1) + cube.min(-1)) / 2).astype(np.float32)
    scales = (np.ptp(cube, axis=-1) / 65_000).astype(np.float32)
    samples = np.round((cube - offsets[..., None]) / np.where(scales, scales, 1)[..., None]).astype(np.int16)
    primary = {
        **{"SIMPLE": True, "BITPIX": 8, "NAXIS": 0, "EXTEND": True, "HDRVER": "6.1", "FITSTYPE": "PSRFITS"},
        **{"OBS_MODE": "PSR", "TELESCOP": "MeerKAT", "OBSFREQ": 1400.0, "OBSBW": 400.0, "SRC_NAME": "test"},
        **{"COORD_MD": "J2000", "EQUINOX": 2000.0, "RA": "06:00:00.0", "DEC": "-00:30:00.0"},
        **{"STT_IMJD": 60000, "STT_SMJD": 43200, "STT_OFFS": 0.0, "OBSNCHAN": channels},
        **dict(primary),
    }
    cards = {
        **{"NPOL": polarisations, "NCHAN": channels, "NBIN": bins, "TBIN": "*", "DM": 30.0, "RM": 0.0},
        **{"POL_TYPE": {1: "AA+BB", 2: "AABB", 4: "AABBCRCI"}[polarisations], "CHAN_BW": 400 / channels},
        **{"INT_TYPE": "TIME", "INT_UNIT": "SEC", "SCALE": "FluxDen", "EPOCHS": "MIDTIME", "NSBLK": 1},
        **dict(cards),
    }
    columns = {
        "TSUBINT": np.full(parts, 60.0),
        "OFFS_SUB": 60 * (np.arange(parts) + 0.5),
        "PERIOD": periods,
        "DAT_FREQ": np.broadcast_to(frequencies, (parts, channels)),
        "DAT_WTS": np.ones((parts, channels), np.float32),
        "DAT_OFFS": offsets,
        "DAT_SCL": scales,
        "DATA": samples,
        **dict(columns),
    }
    return fits_header(**primary) + tables + fits_table("SUBINT", columns, **cards)


def pulsarx(cube, period, dm, acceleration=0, constant=DELAY_S):
    """An aligned cube, highest channel first, with the dispersion put back in whole bins from that channel."""
    parts, channels, bins = cube.shape
    band = np.linspace(1080, 550, channels)
    periods = period / (1 - acceleration / 299_792_458 * 60 * (np.arange(parts) - (parts - 1) / 2))
    delays = np.floor(constant * dm * (band**-2 - band[0] ** -2) / periods[:, None] * bins + 0.5).astype(int)
    late = np.take_along_axis(cube, (np.arange(bins) - delays[..., None]) % bins, axis=2)
    return psrfits(late[:, None], band, periods, primary={"OBSFREQ": 815.0}, cards={"TBIN": 0, "DM": dm})


def timer(cube, frequencies, periods, dm=30.0, edges_s=None):
    """What `psrfits` would hold, as a Timer archive."""
    parts, polarisations, channels, bins = cube.shape
    edges_s = 60 * np.arange(parts + 1) if edges_s is None else edges_s
    header = bytearray(b" ".ljust(32, b"\0") * 2 + bytes(960))
    fields = {104: ("di", 0.5, 60000), 136: ("2s", b"05"), 160: ("dd", np.pi / 2, -0.01), 184: ("df", periods[0], dm)}
    fields |= {208: ("i", bins), 232: ("i", parts), 248: ("i", channels), 296: ("i", 5), 336: ("d", 1400)}
    fields |= {264: ("16s", b"GMRT")}
    for offset, (layout, *values) in (fields | {396: ("i", polarisations), 684: ("i", 1)}).items():
        struct.pack_into(">" + layout, header, offset, *values)
    pieces = [header, b"poly\n"]
    for part in range(parts):
        start, end = edges_s[part : part + 2]
        pieces.append(struct.pack(">12xid8xd32xd48x", 60000, 0.5 + (start + end) / 172_800, periods[part], end - start))
        pieces.append(bytes(4 * channels + 8 * channels * polarisations))
        for (polarisation, channel), low in np.ndenumerate(cube[part].min(axis=-1)):
            steps = 65535 / (np.ptp(profile := cube[part, polarisation, channel]) or 1)
            pieces.append(struct.pack(">fiifff", frequencies[channel], bins, polarisation, 1, steps, low))
            pieces.append(np.round((profile - low) * steps).astype(">u2").tobytes())
    return b"".join(pieces)


def riptide_json(panel, period=1.5, tsmeta=(), **position):
    array = {"data": base64.b64encode(panel.astype("<f4")).decode(), "dtype": "float32", "shape": panel.shape}
    observation = {"skycoord": {"rajd": 10.0, "decjd": -20.0} | position, "mjd": 59000.1, "tobs": 600.0} | dict(tsmeta)
    values = {"period": period, "dm": 30.0, "ducy": 0.02, "snr": 9.0}
    return json.dumps({"params": values, "tsmeta": observation, "subints": array}, indent=4).encode()


BAND = np.linspace(1225, 1575, 8)
PERIODS = np.full(3, 0.01)


def small_psrfits(seed=0, **options):
    cube = dispersed(BAND, PERIODS)
    return psrfits(cube + np.random.default_rng(seed).normal(0, 0.3, cube.shape), BAND, PERIODS, **options)


def polyco(epochs, f0, coefficients):
    terms = np.full((len(epochs), 15), np.nan)
    terms[:, : np.shape(coefficients)[1]] = coefficients
    shared = {
        **{"DATE_PRO": np.array("2023-02-25T12:00:00", "S24"), "POLYVER": np.array("1", "S16")},
        **{"NSPAN": np.int16(60), "NCOEF": np.int16(np.shape(coefficients)[1]), "NPBLK": np.int16(len(epochs))},
        **{"NSITE": np.array("7", "S8"), "REF_FREQ": 1400.0, "PRED_PHS": 0.0, "REF_PHS": 0.0, "LGFITERR": -6.0},
    }
    columns = {name: np.repeat(value, len(epochs)) for name, value in shared.items()}
    return fits_table("POLYCO", columns | {"REF_MJD": epochs, "REF_F0": f0, "COEFF": terms})


def chebyshev_predictor(*segments):
    """Each segment is its first and last MJD and the stored coefficients, time × frequency."""
    lines = [f"ChebyModelSet {len(segments)} segments"]
    for start, stop, terms in segments:
        lines += ["ChebyModel BEGIN", f"TIME_RANGE {start} {stop}", "FREQ_RANGE 1200 1600"]
        lines += ["DISPERSION_CONSTANT -1", f"NCOEFF_TIME {len(terms)}", f"NCOEFF_FREQ {len(terms[0])}"]
        lines += [*("COEFFS " + " ".join(map(str, row)) for row in terms), "ChebyModel END"]
    return fits_table("T2PREDICT", {"PREDICT": np.array(lines, "S128")})


def ephemeris(*lines):
    return fits_table("PSRPARAM", {"PARAM": np.array(lines, "S128")})


def history(*dedispersed):
    return fits_table("HISTORY", {"DEDISP": np.array(dedispersed, np.int16)})


CANDS = """\
#Filename beam.fil
#Beam cfbf00012
#RA 06:01:00.00
#DEC -10:30:00.0
#id       dm_old      dm_new\tdm_err\t\tf0_old     f0_new   f0_err  S/N S/N_new
1\t\t12.0\t\t12.5\t\t0.1\t\t3.0\t\t3.0001\t\t1e-5\t\t9\t\t10
2\t\t30.0\t\t30.25\t\t0.1\t\t100.0\t\t100.002\t\t1e-5\t\t20\t\t25
"""
