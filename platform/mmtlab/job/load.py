"""From a job file to one `Job` for each method and seed.

Later layers win: the preset, the file's `base`, the file, the method's variant, the command line.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from mmtlab.errors import InputError, did_you_mean, redact
from mmtlab.job.fields import listed
from mmtlab.job.settings import Job
from mmtlab.job.syntax import flattened, merged, nested, parse_override, read_yaml

PRESETS = Path(__file__).parent / "presets"
MAX_RUNS = 250
Settings = TypeVar("Settings", bound=BaseModel)


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_jobs(source: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> list[Job]:
    if isinstance(source, Mapping):
        where, settings = "The job", _with_base(nested(source), ())
    else:
        path = Path(source).expanduser()
        where, settings = str(path), {"name": path.stem, **_read(path, ())}
    typed: dict[str, Any] = {}
    for override in overrides:
        typed = merged(typed, nested(parse_override(override)))
    whole = merged(settings, typed)
    methods = listed(whole.get("method", "transformer"))
    seeds = listed(whole.get("seed", 1))
    if not 0 < len(methods) * len(seeds) <= MAX_RUNS:
        raise InputError(f"{where}: method and seed must give between 1 and {MAX_RUNS} runs.")
    variants = whole.get("variants") or {}
    if not isinstance(variants, dict) or not all(isinstance(variant, dict) for variant in variants.values()):
        raise InputError(f"{where}: variants maps each name to its settings, such as 'mine: {{preset: imco}}'.")

    jobs = {}
    for method in map(str, methods):
        variant = nested(variants.get(method, {}))
        preset = str(variant.pop("preset", method))
        if preset not in preset_names():
            known = did_you_mean(preset, [*preset_names(), *variants])
            raise InputError(f"{where}: unknown method '{preset}'. {known}")
        layers = _read(PRESETS / f"{preset}.yaml", ())
        layers = merged(layers, layers.pop("by_target", {}).get(flattened(whole).get("data.target"), {}))
        for layer in (settings, variant, typed):
            layers = _above(layers, layer)
        layers.pop("variants", None)
        for seed in seeds:
            job = validated(Job, {**layers, "method": method, "seed": seed}, where)
            jobs[job.method, job.seed] = job
    return list(jobs.values())


def _above(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Merge a layer. An empty section changes nothing, and another fusion drops the settings of the one below."""
    sections = {name for name, field in Job.model_fields.items() if isinstance(field.default, BaseModel)}
    above = {key: value for key, value in above.items() if value is not None or key not in sections}
    was, becomes = (flattened(layer).get("fusion.module") for layer in (below, above))
    return merged({**below, "fusion": {}} if becomes and was and becomes != was else below, above)


def _read(path: Path, reading: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in reading:
        raise InputError(f"{path} is its own base.")
    return _with_base(nested(read_yaml(path)), (*reading, path.resolve()))


def _with_base(settings: dict[str, Any], reading: tuple[Path, ...]) -> dict[str, Any]:
    base = settings.pop("base", None)
    if base is None:
        return settings
    return merged(_read(getattr(base, "base", Path.cwd()) / Path(str(base)).expanduser(), reading), settings)


def validated(kind: type[Settings], values: Mapping[str, Any], where: str, prefix: str = "") -> Settings:
    """Typed settings, or an error that names each wrong key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            path = [str(part) for part in problem["loc"] if "[" not in str(part)]
            key = prefix + ".".join(path)
            if problem["type"] == "extra_forbidden":
                text = f"unknown key '{key}'. {_suggestion(kind, path)}"
            elif problem["type"] == "missing":
                text = f"'{key}' is required."
            elif problem["type"] == "value_error":
                text = f"{key + ': ' if key else ''}{problem['ctx']['error']}."
            else:
                text = f"{key}: {problem['msg']}, not {redact(repr(problem['input']))[:80]}."
            problems.setdefault(key, text)
        raise InputError(f"{where}: " + "\n".join(problems.values())) from None


def section_type(annotation: Any) -> type[BaseModel] | None:
    """The settings class inside an annotation such as `Split | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_type, get_args(annotation))), None)


def _suggestion(kind: type[BaseModel], path: list[str]) -> str:
    for name, field in kind.model_fields.items():
        inner = section_type(field.annotation)
        if inner and path[-1] in inner.model_fields:
            return f"Did you mean '{name}.{path[-1]}'?"
    for part in path[:-1]:
        if part in kind.model_fields:
            kind = section_type(kind.model_fields[part].annotation) or kind
    return did_you_mean(path[-1], kind.model_fields) if kind.model_fields else "It has no settings."
