"""YAML as job files use it. Scalars stay text until a typed field reads them, so `no` can be Norwegian."""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from mmtlab.errors import InputError, redact
from mmtlab.job.fields import Located

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
NULLS = {"", "~", "null", "Null", "NULL"}


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 MiB for a settings file.")
    content = parse(path.read_bytes(), str(path), path.resolve().parent)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form 'key: value'.")
    return content


def parse(text: str | bytes, where: str, base: Path) -> Any:
    def convert(node: yaml.Node, seen: Iterator[int]) -> Any:
        if next(seen) > MAX_VALUES:
            raise InputError(f"{where} holds over {MAX_VALUES:,} values, which is the limit.")
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, seen) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            mapping: dict[str, Any] = {}
            for key, value in node.value:
                if str(key.value) in mapping:
                    raise InputError(f"{where}, line {key.start_mark.line + 1}: '{key.value}' is given twice.")
                mapping[str(key.value)] = convert(value, seen)
            return {**(mapping.pop("<<", None) or {}), **mapping}
        if node.value in NULLS and not getattr(node, "style", None):
            return None
        return _located(node.value, base)

    try:
        root = yaml.compose(text, yaml.BaseLoader)
        return convert(root, count()) if root else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{where}, line {line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, TypeError) as error:
        raise InputError(f"{where} is not UTF-8 YAML: {str(error).splitlines()[0]}.") from None


def _located(text: str, base: Path) -> Located:
    located = Located(text)
    located.base = base
    return located


def parse_override(override: str, base: Path) -> dict[str, Any]:
    """`a.b=c` from the command line, where paths are relative to `base`."""
    key, equals, value = override.partition("=")
    if not equals or not key:
        raise InputError(f"'{redact(override)}' is not of the form key=value, such as train.lr=0.003.")
    # Only lists and mappings need YAML; anything else may be a path with any characters in it.
    structured = value.strip() in NULLS or value.startswith(("[", "{", "'", '"'))
    return {key: parse(value, key, base) if structured else _located(value, base)}


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Expand dotted keys at the top level, and the shorthand `gate: fixed`."""
    result: dict[str, Any] = {}
    for key, value in settings.items():
        for part in reversed(("gate.kind" if key == "gate" and isinstance(value, str) else key).split(".")):
            value = {part: value}
        result = merged(result, value)
    return result


def merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(below)
    for key, value in above.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {prefix + key: value}
    return flat


def dump_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True)
