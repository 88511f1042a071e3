"""Write settings.md from the settings types."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from mmtlab.job.load import section_type
from mmtlab.job.settings import Job
from mmtlab.model.fusions import BUILT_IN, fusion_class


def choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def tables(title: str, kind: type[BaseModel], seen: set[type]) -> Iterator[str]:
    lines, inner = [f"## {title or 'Top level'}", "", "| Key | Default | Meaning |", "|---|---|---|"], []
    for name, field in kind.model_fields.items():
        if (section := section_type(field.annotation)) and section not in seen:
            seen.add(section)
            inner.append((f"{title}.{name}".strip("."), section))
        if field.description:
            value = field.get_default(call_default_factory=True)
            default = "required" if field.is_required() else f"`{json.dumps(value, default=lambda section: {})}`"
            options = ", ".join(f"`{choice}`" for choice in choices(field.annotation))
            lines.append(f"| `{name}` | {default} | {field.description}{f' Choices: {options}.' if options else ''} |")
    yield "\n".join(lines)
    for name, section in inner:
        yield from tables(name, section, seen)


def page() -> str:
    parts = ["# Settings", "Generated from the types. A preset changes some defaults: see [methods](methods.md)."]
    parts += tables("", Job, set())
    for name in BUILT_IN:
        if (own := fusion_class(name).Settings).model_fields:
            parts += tables(f"fusion, for {name}", own, set())
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
