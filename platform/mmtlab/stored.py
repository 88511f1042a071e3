"""The base of all typed results."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)

    def plain(self) -> dict[str, Any]:
        """As JSON has it, without the optional fields that are empty."""
        fields = type(self).model_fields
        return {name: _plain(value) for name, value in self if value is not None or fields[name].is_required()}


def _plain(value: Any) -> Any:
    if isinstance(value, Stored):
        return value.plain()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
