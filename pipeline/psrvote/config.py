"""Validated YAML files: cluster configs and training recipes."""

import difflib
import os
import reprlib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from psrvote.errors import UsageError

MAX_BYTES = 1 << 20


class Settings(BaseModel):
    """Base of every config: frozen, finite, and refusing keys that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def range_within(lowest: float, highest: float) -> Any:
    """The type of a setting that is two ends within these limits, in either order, or one value for both."""
    end = Annotated[float, Field(ge=lowest, le=highest)]
    as_pair = BeforeValidator(lambda ends: ends if isinstance(ends, list | tuple) else (ends, ends))
    ascending = AfterValidator(lambda ends: (min(ends), max(ends)))
    return Annotated[tuple[end, end], as_pair, ascending]


Schema = TypeVar("Schema", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """YAML without two of its traps: a repeated key that silently wins, and 12:00:00 read as 43200."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        return node.value if ":" in node.value else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


def load(path: str | os.PathLike[str], schema: type[Schema]) -> Schema:
    """Read a YAML file as `schema`. Any fault is a one-line `UsageError` that names the file and the key."""
    return validate(read(path), schema, os.fspath(path))


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a YAML file, not yet validated. An empty file has none."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"{path}: over {MAX_BYTES >> 20} MiB, which is too large for a config")
        settings = yaml.load(data, _Loader)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not YAML ({str(error).splitlines()[0]})") from None
    if settings is not None and not isinstance(settings, dict):
        raise UsageError(f"{path}: expected lines of the form 'key: value'")
    return settings or {}


def validate(settings: object, schema: type[Schema], origin: str) -> Schema:
    """`settings` as `schema`, or a `UsageError` that starts with `origin`."""
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        faults = (_explain(fault, schema) for fault in error.errors()[:3])
        raise UsageError(f"{origin}: {'; '.join(faults)}") from None


def _explain(fault: Any, schema: type[BaseModel]) -> str:
    """One of pydantic's faults, in a few words that name its key."""
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        near = difflib.get_close_matches(key, schema.model_fields, n=1)
        if near and len(fault["loc"]) == 1:
            return f"unknown key {key!r} (did you mean {near[0]!r}?)"
        return f"unknown key {key!r}"
    if fault["type"] == "missing":
        return f"{key} is missing"
    if fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    else:
        message = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {reprlib.repr(fault['input'])}"
    return f"{key}: {message}" if key else message
