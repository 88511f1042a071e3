"""From a job file to one `Job` for each method and seed.

Later layers win: the preset, the file's `base`, the file, the method's variant, the command line.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from mmtlab.errors import InputError, did_you_mean, redact
from mmtlab.job.fields import listed
from mmtlab.job.languages import language_of
from mmtlab.job.settings import Job
from mmtlab.job.stored_jobs import as_it_ran
from mmtlab.job.syntax import dump_yaml, flattened, merged, nested, parse_override, read_yaml

PRESETS = Path(__file__).parent / "presets"
PRETRAINED_RECIPE = Path(__file__).with_name("pretrained_recipe.yaml")
MAX_RUNS = 250
Layer = dict[str, Any]  # settings as YAML gives them


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


@dataclass(frozen=True)
class JobSource:
    """A job as it was read. Neither a later edit of its file nor a change of the current folder affects it."""

    where: str
    own: Layer
    with_bases: Layer
    folder: Path  # what paths in overrides are relative to

    @staticmethod
    def read(source: str | Path | Mapping[str, Any]) -> "JobSource":
        if isinstance(source, Mapping):
            own = nested(source)
            return JobSource("The job", own, _with_base(dict(own), ()), Path.cwd())
        path = Path(source).expanduser()
        own = as_it_ran(nested(read_yaml(path)))
        return JobSource(str(path), own, {"name": path.stem, **_with_base(dict(own), (path.resolve(),))}, Path.cwd())


def load_jobs(source: str | Path | Mapping[str, Any] | JobSource, overrides: Sequence[str] = ()) -> list[Job]:
    if not isinstance(source, JobSource):
        source = JobSource.read(source)
    where, own, settings = source.where, source.own, source.with_bases
    typed: Layer = {}
    for override in overrides:
        typed = merged(typed, nested(parse_override(override, source.folder)))
    whole = merged(settings, typed)
    methods = [str(method) for method in listed(whole.get("method", "transformer"))]
    variants = _variants(whole, where)
    # A file that chooses its methods must use the variants that it defines. The command line may choose fewer.
    must_use = [typed, own] if "method" in own and "method" not in typed else [typed]
    _require_used([name for layer in must_use for name in _variants(layer, where)], methods, where)
    for name, variant in variants.items():
        _require_method(name, variant, where)

    planned, stated = [], {}
    for method in methods[: MAX_RUNS + 1]:
        own_layers = [settings, variants.get(method, {}), typed]
        stated[method] = frozenset(key for layer in own_layers for key in flattened(layer))
        layers = _layers(method, own_layers, variants, where)
        seeds = listed(layers.get("seed", 1))[: MAX_RUNS + 1]
        planned += [{**layers, "method": method, "seed": seed} for seed in seeds]
    if not 0 < len(planned) <= MAX_RUNS:
        raise InputError(f"{where}: method and seed must give between 1 and {MAX_RUNS} runs.")
    jobs = [validated(Job, values, where).with_stated(stated[values["method"]]) for values in planned]
    return list({(job.method, job.seed): job for job in jobs}.values())


def job_text(job: Job) -> str:
    """A job file that reruns this job. It has every setting, so a name that is no preset may stand on any."""
    variants = {} if job.method in preset_names() else {"variants": {job.method: {"preset": "transformer"}}}
    return dump_yaml(job.stored() | variants)


def _variants(settings: Layer, where: str) -> dict[str, Layer]:
    variants = settings.get("variants") or {}
    if not isinstance(variants, dict) or not all(isinstance(variant, dict) for variant in variants.values()):
        raise InputError(f"{where}: variants maps each name to its settings, such as 'mine: {{preset: imco}}'.")
    return {str(name): nested(variant) for name, variant in variants.items()}


def _require_used(names: Sequence[str], methods: Sequence[str], where: str) -> None:
    if unused := [name for name in names if name not in methods]:
        raise InputError(
            f"{where}: variants has '{unused[0]}', but `method` does not name it, so it would have no effect. "
            f"{did_you_mean(unused[0], methods)} Or add it to `method`."
        )


def _require_method(name: str, variant: Layer, where: str) -> None:
    if "method" in variant:
        raise InputError(f"{where}: variants.{name} cannot set `method`. To build on a preset, give `preset`.")
    if "preset" not in variant and name not in preset_names():
        raise InputError(
            f"{where}: variants has '{name}', which is no preset and names none under `preset`. "
            f"{did_you_mean(name, preset_names())}"
        )


def _layers(method: str, layers: Sequence[Layer], variants: Mapping[str, Layer], where: str) -> Layer:
    """One method's settings: its preset, with the recipe for its target language, under these layers."""
    preset = str(variants.get(method, {}).get("preset", method))
    if preset not in preset_names():
        raise InputError(f"{where}: unknown method '{preset}'. {did_you_mean(preset, [*preset_names(), *variants])}")
    result = _read(PRESETS / f"{preset}.yaml", ())
    target = flattened(reduce(merged, layers)).get("data.target")
    for language, recipe in result.pop("by_target", {}).items():
        with suppress(InputError):  # a bad code is named when the job is validated
            if language_of(str(target)).code == language:
                result = merged(result, recipe)
    has_own_recipe = "pretrained" in result and "train" in result
    backbone = reduce(_above, layers, result).get("pretrained")
    if isinstance(backbone, dict) and not has_own_recipe:
        result = merged(result, pretrained_recipe(bool(backbone.get("lora_rank") or backbone.get("frozen"))))
    result = reduce(_above, layers, result)
    result.pop("variants", None)
    if "preset" in variants.get(method, {}):
        del result["preset"]
    return result


def pretrained_recipe(keeps_base: bool) -> Layer:
    recipe = _read(PRETRAINED_RECIPE, ())
    for_adapters = recipe.pop("base_kept")
    return merged(recipe, for_adapters) if keeps_base else recipe


def _above(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Merge a layer. An empty section changes nothing, and another fusion or backbone drops the one below."""
    sections = {name for name, field in Job.model_fields.items() if isinstance(field.default, BaseModel)}
    above = {key: value for key, value in above.items() if value is not None or key not in sections}
    if isinstance(old := below.get("pretrained"), dict) and isinstance(new := above.get("pretrained"), dict):
        other_kind = ("encoder", "decoder") if new.get("model") else ("model",) if new.get("decoder") else ()
        below = {**below, "pretrained": {key: value for key, value in old.items() if key not in other_kind}}
    was, becomes = (flattened(layer).get("fusion.module") for layer in (below, above))
    return merged({**below, "fusion": {}} if becomes and was and becomes != was else below, above)


def _read(path: Path, reading: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in reading:
        raise InputError(f"{path} is its own base.")
    return _with_base(as_it_ran(nested(read_yaml(path))), (*reading, path.resolve()))


def _with_base(settings: dict[str, Any], reading: tuple[Path, ...]) -> dict[str, Any]:
    base = settings.pop("base", None)
    if base is None:
        return settings
    return merged(_read(getattr(base, "base", Path.cwd()) / Path(str(base)).expanduser(), reading), settings)


def validated[Settings: BaseModel](
    kind: type[Settings], values: Mapping[str, Any], where: str, prefix: str = ""
) -> Settings:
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
