"""The base of all settings, and the field types that know where a value was written."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from mmtlab.job.languages import canonical


class Section(BaseModel):
    """A group of settings. Unknown keys are errors, and each field's docstring goes into the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Located(str):
    """A value from YAML, with the folder that it is relative to if it proves to be a path."""

    base: Path


def _absolute(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    return (getattr(value, "base", Path.cwd()) / Path(value).expanduser()).resolve()


def _folder_or_name(value: Any) -> Any:
    path = _absolute(value)
    if isinstance(path, Path) and (path.is_dir() or str(value).startswith((".", "~", "/"))):
        return str(path)
    return value


def _module_with_folder(value: Any) -> Any:
    """`module:Class` becomes `/folder/module.py:Class` where such a file lies beside the job."""
    module, colon, name = str(value).rpartition(":")
    file = getattr(value, "base", Path.cwd()) / (module if module.endswith(".py") else f"{module}.py")
    return f"{file.resolve()}:{name}" if colon and file.is_file() else value


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


JobPath = Annotated[Path, BeforeValidator(_absolute)]
JobPaths = Annotated[list[JobPath], BeforeValidator(listed)]
ModelName = Annotated[str, BeforeValidator(_folder_or_name)]
ModuleName = Annotated[str, BeforeValidator(_module_with_folder)]
Words = Annotated[list[str], BeforeValidator(listed)]
Count = Annotated[int, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$", max_length=80)]
Language = Annotated[str, AfterValidator(canonical)]
