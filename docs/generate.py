"""Writes the command and Python references, from click and from the docstrings. `make docs` runs it."""

import inspect
from pathlib import Path

import click
import griffe

from psrvote_jobs.cli import main

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by `make docs`. Change the source, and not this page. -->"

# The public names, with the public members of each class. An empty text stands for all of its fields.
PUBLIC = {
    "psrvote.read": "",
    "psrvote.Candidate": "subints subbands profile period_s dm frequencies_mhz ra_deg dec_deg mjd duration_s telescope "
    "origin snr p_dot p_dot_dot frame beam extras id",
    "psrvote.refine": "",
    "psrvote.Refined": "snr duty_cycle period_sigma_s p_dot_sigma dm_sigma file_pulses file_period_s file_dm "
    "file_snr file_p_dot weights",
    "psrvote.score": "",
    "psrvote.score_inputs": "",
    "psrvote.load_model": "",
    "psrvote.nets.Model": "vote outputs size columns fingerprint save",
    "psrvote.nets.Committee": "to_torch with_weights_of",
    "psrvote.nets.model.Votes": "",
    "psrvote.open_run": "",
    "psrvote.run.Run": "complete model table counts to_pandas blocks columns rejected",
    "psrvote.store.chunk.Chunk": "paths ids votes facts scores outputs",
    "psrvote.inputs.read_candidate": "",
    "psrvote.labelled.load_examples": "",
    "psrvote.training.train": "",
    "psrvote.training.adapt": "",
    "psrvote.evaluation.judge": "",
    "psrvote.evaluation.measure": "",
    "psrvote.images.panels.panel_images": "",
    "psrvote.sifting.Signals": "of",
    "psrvote.sifting.find_groups": "",
    "psrvote.sifting.load_catalogue": "",
    "psrvote.sifting.match_known": "",
    "psrvote.sifting.known.Matches": "",
    "psrvote.simulate.draw_detections": "",
    "psrvote.simulate.write_detections": "",
    "psrvote.scores.ScoreSet": "",
    "psrvote.BadCandidate": "",
    "psrvote.PsrvoteError": "",
}


def table(heading, rows):
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    lines = [f"| `{name}` | {meaning} |" for name, meaning in cells]
    return ["\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])] if lines else []


def commands():
    yield "# Commands"
    yield "`psrvote COMMAND --help` prints the same."
    top = click.Context(main, info_name="psrvote")
    for name in main.list_commands(top):
        command = main.get_command(top, name)
        context = click.Context(command, top, name)
        yield f"## psrvote {name}"
        yield f"```\npsrvote {name} {' '.join(command.collect_usage_pieces(context))}\n```"
        yield inspect.cleandoc(command.help)
        options = (each for each in command.params if isinstance(each, click.Option))
        yield from table("Option", (each.get_help_record(context) for each in options))


def signature(item):
    if item.is_attribute:
        return f"{item.name}: {item.annotation}" if item.annotation else item.name
    return str(item.signature(return_type=True)).replace("'", '"')


def python():
    yield "# Python reference"
    yield "[From Python](../python.md) shows these in use."
    package = griffe.load("psrvote", search_paths=[DOCS.parent / "pipeline"], resolve_aliases=True)
    for path, names in PUBLIC.items():
        item = package[path.removeprefix("psrvote.")]
        yield f"## {path}"
        if item.is_function:
            yield f"```python\n{signature(item)}\n```"
        yield item.docstring.value
        if item.is_class:
            fields = [name for name, each in item.members.items() if each.is_attribute and not name.startswith("_")]
            members = [item[name] for name in names.split() or fields]
            rows = ((signature(each), each.docstring.value if each.docstring else "") for each in members)
            yield from table("Member", rows)


def pages():
    for name, parts in ("commands", commands()), ("api", python()):
        yield DOCS / "reference" / f"{name}.md", "\n\n".join([NOTICE, *parts]) + "\n"


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)
