"""Where telescopes are, and how they move against the solar system's barycentre."""

import math
import re
from typing import NamedTuple

import erfa
import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Reals
from psrvote.candidate import LIGHT_M_S
from psrvote.sky import DAY_S, directions


class Site(NamedTuple):
    """A telescope's place on the Earth."""

    name: str
    """As tempo2 knows it, if it does."""

    longitude_deg: float
    """East of Greenwich."""

    latitude_deg: float
    height_m: float


# East longitude, latitude and height; then tempo2's name, and the other names and codes that tempo2, TEMPO, PRESTO,
# SIGPROC and PSRCHIVE have. The places are those of tempo2's observatories.dat (Hobbs, Edwards and Manchester 2006),
# but for the few that it lacks or has mistyped. Dishes within 2 km, or 7 µs, share a line.
#
# TEMPO and tempo2 disagree on five codes. Four go to the telescope that finds pulsars: 2 is not Quabbin, 5 is not
# Princeton, k is not Knockin and y is not Jodrell Bank. 6 is TEMPO's VLA, since Tidbinbilla's files give its name.
_SITES = """
 -66.753  18.344  451  arecibo ao 3 arecebo aoutc
 116.637 -26.696  378  askap
-121.473  40.818 1280  ata allentelescopearray
 149.579 -30.313  240  atca narrabri 2
-119.624  49.321  555  chime ch y
   6.884  50.525  418  effelsberg eff ef g effix effelsbergasterix leap
 106.857  25.653 1110  fast fa k
 -79.840  38.433  824  gbt gb 1 greenbank greenbanktelescope
 -79.836  38.438  881  gb140 g1 a gb140ft gb43m gb43 gb20 nrao20
 -79.849  38.430  894  gb300 g3 9
 -79.844  38.429  836  gb853 g8 b
  74.057  19.093  497  gmrt gm r ugmrt
-116.890  35.426 1001  goldstone gs dss14
  -0.305   5.751  113  grao
  10.241  53.480   40  hamburg
  27.685 -25.890 1416  hart hartebeesthoek hartrao
 147.439 -42.805   50  hobart hob ho 4
 -58.140 -34.866   20  iar1 iar2 iar
  -2.309  53.237  179  jodrell jb 8 q jodrellbank lovell jbo jbdfb jbodfb jbafb jboafb jbroach jboroach jodrellm4 jbm4
  -2.304  53.234  144  jbmk2 j2 h jbmkii jbmkiirch jbmk2roach jbmkiidfb jbmk2dfb jb42 jb42ft
  21.411 -30.721 1038  k7 kat7
 -17.890  28.762 2403  lap lapalma p
-107.628  34.069 2127  lwa1 lwa lw x
-106.882  34.352 1478  lwasv ls
  11.647  44.521   28  medicina bo d northerncross bologna
  21.444 -30.711 1087  meerkat mk m
 149.425 -35.371  741  most mo e molonglo utmost
 116.671 -26.703  378  mwa mw u mwa128t
   2.197  47.374  191  nancay ncy nc f nrt nuppi ncyobs w op obspm
  87.178  43.472 2033  nanshan ns 5 uao urumqi
   2.193  47.376  182  nenufar
  76.666  11.383 2150  ooty ort
 148.264 -32.998  415  parkes pks pk 7 murriyang
 -74.648  40.347   43  princeton pr
  -3.393  37.066 2920  pv v picoveleta
 -72.345  42.392  306  quabbin qu
 121.136  31.092   46  shao sh s shao65 tianma
   9.245  39.493  672  srt sr z sardinia
 148.981 -35.402  691  tid43 dss43 tidbinbilla
  36.941  49.638  150  utr2
-107.618  34.079 2117  vla vl 6 c jvla evla
 174.663 -36.433  123  wark30m wark12m warkworth warkworth30m warkworth12m
   6.633  52.915   71  wsrt ws wt wb i westerbork
   0.039  52.167    0  cambridge cam
  -2.534  53.157    0  darnhall l
  -2.143  52.101    0  defford n
  -2.595  53.111    0  jbmk3 j mkiii
  -2.996  52.791    0  knockin
  -2.444  53.289    0  tabley
   6.870  52.915   49  lofar lf t
   6.884  50.523  361  de601 eflfr
  11.287  48.501  499  de602 uwlfr
  11.710  50.979  376  de603 tblfr
  13.016  52.438   76  de604 polfr
   6.423  50.897  139  de605 julfr
   2.193  47.376  182  fr606 frlfr
  11.931  57.399   41  se607 onlfr
  -1.434  51.144  177  uk608 uklfr
   9.969  53.698   68  de609 ndlfr
  20.761  69.071  525  fi609 filfr
  17.074  52.276  115  pl610 bolfr
  20.489  49.965  297  pl611 lalfr
  20.590  53.593  172  pl612 balfr
  -7.922  53.095   99  ie613 ielfr
  21.855  57.553   59  lv614 irlfr
"""
_SITE_OF = {
    name: Site(names[0], float(longitude), float(latitude), float(height))
    for longitude, latitude, height, *names in map(str.split, _SITES.strip().splitlines())
    for name in names
}
_NOT_OF_THE_NAME = re.compile(r"[^a-z0-9]|(hba|lba|lbh)$")  # A LOFAR station's fields of antennas lie side by side.

_SUN_SHAPIRO_S = erfa.SRS * erfa.AULT
_SUN_LIMB = 1e-5  # 1 − cos of its angular radius.
_STEP_S = 30


def site_of(telescope: str | None) -> Site | None:
    """The site of a telescope as files spell it, or None if it is not known."""
    spelt = (telescope or "").lower().strip().replace("ç", "c")
    if site := _SITE_OF.get(_NOT_OF_THE_NAME.sub("", spelt)):
        return site
    first_word = re.match(r"[a-z]{3,}", spelt)  # As in "Parkes Multibeam" and "Effelsberg100m", but no code.
    return _SITE_OF.get(first_word[0]) if first_word else None


def barycentric_delay_s(site: Site | None, mjd: ArrayLike, ra_deg: float, dec_deg: float) -> Reals:
    """What to add to a pulse's UTC at a site to get its TDB at the barycentre, dispersion apart.

    No site is the Earth's centre, which is wrong by up to 21 ms.
    """
    return _delay_s(site, np.asarray(mjd, float), 0, ra_deg, dec_deg)


def speed_towards(site: Site | None, mjd: ArrayLike, ra_deg: float, dec_deg: float) -> Reals:
    """A site's v/c towards a source at a UTC: it sees the barycentric frequency times 1 + v/c.

    No site is the Earth's centre, which is wrong by up to 1.6 parts in a million.
    """
    mjd = np.asarray(mjd, float)
    before, after = (_delay_s(site, mjd, later_s, ra_deg, dec_deg) for later_s in (-_STEP_S, _STEP_S))
    return (after - before) / (2 * _STEP_S)


def earth_speeds_towards(mjd: Reals, ra_deg: Reals, dec_deg: Reals) -> Reals:
    """`speed_towards` for the Earth's centre, for many sources at once, and good to a part in ten million."""
    hours, which = np.unique(np.round(mjd * 24), return_inverse=True)
    au_a_day = erfa.ufunc.plan94(erfa.DJM0, hours / 24, 3)[0]["v"]
    return (au_a_day[which] * directions(ra_deg, dec_deg)).sum(axis=1) * erfa.DAU / DAY_S / LIGHT_M_S


def _delay_s(site: Site | None, mjd: Reals, later_s: float, ra_deg: float, dec_deg: float) -> Reals:
    """The delay some seconds after each MJD, with no leap second in between."""
    # The bare ufuncs do not warn of years for which leap seconds are not yet known.
    leap_s = erfa.ufunc.dat(*erfa.ufunc.jd2cal(erfa.DJM0, mjd)[:4])[0]
    day, utc = erfa.DJM0 + np.floor(mjd), mjd % 1 + later_s / DAY_S
    tt = utc + (leap_s + erfa.TTMTAI) / DAY_S
    from_sun, from_barycentre, _ = erfa.ufunc.epv00(day, tt)
    towards = directions(ra_deg, dec_deg)
    ahead_m = from_barycentre["p"] @ towards * erfa.DAU
    if site:
        place = erfa.gd2gc(erfa.WGS84, math.radians(site.longitude_deg), math.radians(site.latitude_deg), site.height_m)
        ahead_m += erfa.c2t00b(day, tt, day, utc, 0, 0) @ towards @ place  # UTC for UT1 costs 1.4 µs at most.
    past_sun = np.maximum(erfa.pm(from_sun["p"]) + from_sun["p"] @ towards, _SUN_LIMB)
    clocks_s = leap_s + erfa.TTMTAI + erfa.dtdb(day, tt, 0, 0, 0, 0)
    return clocks_s + ahead_m / LIGHT_M_S + _SUN_SHAPIRO_S * np.log(past_sun)
