"""The code of a method, as a run's identity counts it.

A user's class counts by its source. So does mmtlab's own model code, unless shipped_code.yaml vouches for it:
that file gives the digest of each part as it ships, and a revision that rises only when the part computes
something else. An edit therefore starts new runs, and an upgrade that merely tidies the code does not.
`python -m mmtlab.runs.code` writes the present digests into that file.
"""

import ast
import inspect
import sys
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

import yaml

from mmtlab.files import fingerprint

MODEL = Path(__file__).parents[1] / "model"
SHIPPED = Path(__file__).with_name("shipped_code.yaml")
SHARED = "shared"  # the backbones and the losses
AFTER_TRAINING = {"card.py", "folder.py", "image_input.py", "search.py"}
LIBRARIES = {"mmtlab", "torch", *sys.stdlib_module_names}


def user_file(module: str) -> Path | None:
    """The file of a fusion that lies beside the job."""
    file = Path(module.rpartition(":")[0])
    return file if file.is_absolute() else None


def user_code(module: str) -> str | None:
    """A user's file, or the modules of an installed package that a user's class is made from."""
    if ":" not in module:
        return None
    if file := user_file(module):
        return file.read_text(encoding="utf-8")
    sources: dict[str, str] = {}
    for home in _homes(module):
        if home.partition(".")[0] not in LIBRARIES:
            _collect(sys.modules[home], sources)
    return fingerprint(sources)


def edited_code(module: str) -> dict[str, object]:
    """The parts of mmtlab that this fusion runs on, where they are not the first revision as it ships."""
    if ":" in module:
        fusions = [home.rpartition(".")[2] for home in _homes(module) if home.startswith("mmtlab.model.fusions.")]
    else:
        fusions = [module]
    vouched, edited = shipped(), dict[str, object]()
    for part, digest in digests().items():
        if part != SHARED and part not in fusions:
            continue
        if part not in vouched or vouched[part]["digest"] != digest:
            edited[part] = digest
        elif vouched[part]["revision"] != 1:
            edited[part] = vouched[part]["revision"]
    return edited


@cache
def digests() -> dict[str, str]:
    parts = {SHARED: [file for file in sorted(MODEL.glob("*.py")) if file.name not in AFTER_TRAINING]}
    parts |= {file.stem: [file] for file in sorted(MODEL.glob("fusions/[!_]*.py"))}
    return {part: fingerprint([file.read_text(encoding="utf-8") for file in files]) for part, files in parts.items()}


@cache
def shipped() -> dict[str, dict[str, object]]:
    return yaml.safe_load(SHIPPED.read_text(encoding="utf-8"))


def _homes(module: str) -> list[str]:
    """The modules that define a fusion and its base classes."""
    from mmtlab.model.fusions import fusion_class

    return [kind.__module__ for kind in fusion_class(module).__mro__]


def _collect(module: ModuleType, sources: dict[str, str]) -> None:
    """Add a module's source, and that of each module of its own package that it imports."""
    if module.__name__ in sources or not (file := getattr(module, "__file__", None)):
        return
    sources[module.__name__] = fingerprint(Path(file).read_bytes().hex())
    if not inspect.getsourcefile(module):
        return
    imported = []
    for node in ast.walk(ast.parse(Path(file).read_bytes())):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            imported += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    package = module.__name__.partition(".")[0]
    for name in imported:
        if name.partition(".")[0] == package and name in sys.modules:
            _collect(sys.modules[name], sources)


if __name__ == "__main__":
    revisions = {part: entry["revision"] for part, entry in shipped().items()}
    entries = {part: {"revision": revisions.get(part, 1), "digest": digest} for part, digest in digests().items()}
    SHIPPED.write_text(yaml.safe_dump(entries, default_flow_style=None, sort_keys=False), encoding="utf-8")
