"""Whole pages, with their styles and scripts inside them."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from psrvote.store.record import percent

_SHARED = Path(__file__).parent / "static"


def render(template: Path, scripts: Sequence[str] = (), **values: object) -> bytes:
    """Fill in `template`, and add the `.css` and `.js` of the same name to those that all pages share.

    `scripts` lie beside it, and come before its own. All are one script, and share their names.
    Every value is escaped, and the page's policy lets no other script run and nothing load from elsewhere.
    """
    style = _joined(_SHARED / "base.css", template.with_suffix(".css"))
    script = _joined(_SHARED / "draw.js", *map(template.with_name, scripts), template.with_suffix(".js"))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data: blob:; connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'"
    )
    text = _compiled(template).render(style=Markup(style), script=Markup(script), policy=policy, **values)
    return text.encode(errors="replace")  # A file's name need not be valid UTF-8.


@cache
def _compiled(template: Path) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, _SHARED]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, spec=",": "" if value is None else format(value, spec)
    environment.filters["minute"] = lambda time: f"{time[:10]} {time[11:16]} UTC"
    environment.filters["percent"] = percent
    return environment.get_template(template.name)


def _joined(*files: Path) -> str:
    return "".join(file.read_text(encoding="utf-8") for file in files)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
