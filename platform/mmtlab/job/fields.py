"""The base of all settings, and the field types that know where a value was written."""

import os
from pathlib import Path
from typing import Annotated, Any

import regex
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from mmtlab.job.languages import canonical


class Section(BaseModel):
    """A group of settings. Unknown keys are errors, and each field's docstring goes into the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _is_a_mapping(cls, value: Any) -> Any:
        if isinstance(value, str | list | int | float):
            example = f", such as {{{next(iter(cls.model_fields))}: ...}}" if cls.model_fields else ""
            raise ValueError(f"give its settings by name{example}")
        return value


class Located(str):
    """A value from YAML, with the folder that it is relative to if it proves to be a path."""

    base: Path


def _absolute(value: Any) -> Any:
    if not isinstance(value, str | Path):
        raise ValueError("give one path" + (", not a list" if isinstance(value, list) else ""))
    return (getattr(value, "base", Path.cwd()) / os.path.expanduser(value)).resolve()


def _folder_or_name(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    path = _absolute(value)
    return str(path) if path.is_dir() or str(value).startswith((".", "~", "/")) else value


def _module_with_folder(value: Any) -> Any:
    """`module:Class` becomes `/folder/module.py:Class` where such a file lies beside the job."""
    module, colon, name = str(value).rpartition(":")
    file = getattr(value, "base", Path.cwd()) / (module if module.endswith(".py") else f"{module}.py")
    return f"{file.resolve()}:{name}" if colon and file.is_file() else value


def _fit_for_a_file(name: str) -> str:
    if not regex.fullmatch(r"\w[\w.+-]{0,79}", name):
        raise ValueError(
            f"'{name[:90]}' cannot be a name. Use up to 80 letters, digits and _ . + -, with a letter or digit first"
        )
    return name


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
Name = Annotated[str, AfterValidator(_fit_for_a_file)]
Language = Annotated[str, AfterValidator(canonical)]
