"""The things that `compare` compares: outputs, grouped over their seeds, and matched with their controls."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mmtlab.errors import InputError, did_you_mean
from mmtlab.reports.outputs import Output


@dataclass(frozen=True, eq=False)
class System:
    name: str
    outputs: Sequence[Output]  # one a seed

    @property
    def first(self) -> Output:
        return self.outputs[0]

    @property
    def seeds(self) -> list[int]:
        return [output.seed for output in self.outputs]

    @property
    def multimodal(self) -> bool:
        return any("shuffled" in split.rows.probes for split in self.first.splits.values())

    @property
    def aliases(self) -> set[str]:
        """The other names that find it."""
        names = {self.first.name}
        for folder in (output.folder for output in self.outputs if output.folder):
            names |= {folder.path.name, *folder.methods()}
            names |= {f"{method}-{self.first.settings_id}" for method in folder.methods()}
        return names


def grouped(outputs: Sequence[Output], shown_as: Mapping[str, str] | None = None) -> list[System]:
    """Outputs that differ in their seed alone are one system. The same model twice counts once."""
    groups: dict[object, dict[int, Output]] = defaultdict(dict)
    for output in outputs:
        groups[output.settings_id, output.search, output.scorer].setdefault(output.seed, output)
    members = [list(by_seed.values()) for by_seed in groups.values()]
    systems = _numbered([System(seeds[0].name, seeds) for seeds in members])
    renamed = {named(systems, old): new for old, new in (shown_as or {}).items()}
    return _numbered([System(renamed.get(system, system.name), system.outputs) for system in systems])


def named(systems: Sequence[System], name: str) -> System:
    found = [system for system in systems if system.name == name]
    found = found or [system for system in systems if name in system.aliases]
    if len(found) > 1:
        raise InputError(f"'{name}' stands for several systems. Choose from: {', '.join(s.name for s in found)}.")
    if not found:
        raise InputError(f"No system here is named '{name}'. {did_you_mean(name, [s.name for s in systems])}")
    return found[0]


def controls_of(system: System, systems: Sequence[System]) -> dict[str, System]:
    """Its controls among the systems, by kind. One that was decoded in another way is still its control."""
    controls = {}
    for kind, settings_id in system.first.controls.items():
        if candidates := [other for other in systems if other.first.settings_id == settings_id]:
            controls[kind] = max(candidates, key=lambda other: other.first.search == system.first.search)
    return controls


def _numbered(systems: Sequence[System]) -> list[System]:
    total = Counter(system.name for system in systems)
    so_far = Counter[str]()
    numbered = []
    for system in systems:
        so_far[system.name] += 1
        suffix = f" ({so_far[system.name]})" if total[system.name] > 1 else ""
        numbered.append(System(system.name + suffix, system.outputs))
    return numbered
