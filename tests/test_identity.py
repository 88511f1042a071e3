"""What starts a new run, and what does not."""

import json
import shutil
import subprocess
import sys
from dataclasses import FrozenInstanceError
from pathlib import Path

import pytest

import mmtlab
import tiny_models
from helpers import IMCO_AS_RELEASED, INTO_ENGLISH, ROOT, run_inline, stamps, with_clip
from mmtlab import InputError
from mmtlab.job.load import load_jobs, preset_names
from mmtlab.job.syntax import flattened
from mmtlab.runs import code, identity
from mmtlab.runs.plan import Planner
from mmtlab.runs.resolve import resolved
from mmtlab.sweeps.plan import SweepPlan
from mmtlab.workspace import Workspace

STORED = ROOT / "tests/stored/format-1"
DATA = {"corpus": "table", "source": "en", "target": "de", "images": STORED / "images"}
DATA |= {"train": STORED / "train.tsv", "valid": STORED / "valid.tsv"}
# As their first release named them. A preset's id changes only with its recipe, and the changelog says so.
PINNED = {
    "doubly_attentive": "182193255f",
    "easy2hard": "29b7732885",
    "gated": "a095ec9a6e",
    "imco": "b8888dac64",
    "imco_pretrained": "82e2990b92",
    "mm_self_attention": "d4ffc14456",
    "rdrop": "419839e1bf",
    "sammt": "2d5c7d38ad",
    "selective": "6bbb773e24",
    "transformer": "ad80e1918e",
    "zerommt": "ce282a4c49",
}
# What the changelog gives to restore a preset whose defaults have changed since its id was pinned.
AS_RELEASED = {
    "easy2hard": ["fusion.form=released"],
    "imco": IMCO_AS_RELEASED,
    "imco_pretrained": IMCO_AS_RELEASED,
    "sammt": ["loss.ot_spread=0"],
}
PRINT_ID = """
import sys
from mmtlab.job.load import load_jobs
from mmtlab.runs.plan import Planner
from mmtlab.workspace import Workspace
print(Planner(Workspace.at("workspace")).plan(load_jobs("job.yaml", sys.argv[1:]))[0].settings_id)
"""


def planned(job, *overrides):
    return Planner(Workspace.at(job.parent / "workspace")).plan(load_jobs(job, overrides))


def edit(file: Path, old: str, new: str) -> None:
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_model_code_is_vouched_for():
    """After a change under model/, see CONTRIBUTING.md."""
    assert {part: entry["digest"] for part, entry in code.shipped().items()} == code.digests()


@pytest.mark.parametrize("preset", preset_names())
def test_each_presets_id_is_pinned(preset, tmp_path):
    job = {"method": preset, "data": DATA}  # with the preset's own sizes, however few its rows
    (run,) = Planner(Workspace.at(tmp_path)).plan(
        [each.with_stated(None) for each in load_jobs(job, AS_RELEASED.get(preset, []))]
    )
    assert run.settings_id == PINNED[preset]


@pytest.mark.parametrize("preset", preset_names())
def test_every_setting_has_a_baseline(preset):
    """A setting without one would rename every stored run."""
    job = resolved(load_jobs({"method": preset, "data": DATA})[0])
    fixed = identity.baseline() | {
        "fusion": {"module": None, **identity.baseline()["fusions"].get(job.fusion.module, {})}
    }
    unknown = flattened(identity.shaping_settings(job)).keys() - flattened(fixed).keys()
    assert unknown == {f"loss.{name}" for name in job.loss.model_extra}  # a method's own weights always count


def test_a_changed_default_or_an_edit_of_mmtlabs_own_code_starts_a_new_run(small):
    package = small.parent / "mmtlab"
    shutil.copytree(ROOT / "platform/mmtlab", package, ignore=shutil.ignore_patterns("__pycache__"))

    def settings_id(*overrides):
        done = subprocess.run([sys.executable, "-c", PRINT_ID, *overrides], cwd=small.parent, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    before, other = (planned(small, *change)[0].settings_id for change in ([], ["train.lr=0.001"]))
    edit(package / "job/settings.py", "lr: Positive = 0.005", "lr: Positive = 0.001")
    assert (settings_id(), settings_id("train.lr=0.005")) == (other, before)
    edit(package / "model/layers.py", "nn.ReLU()", "nn.GELU()")
    assert settings_id("train.lr=0.005") not in (before, other)


def test_editing_a_class_in_an_installed_package_starts_a_new_run(small, toy, monkeypatch):
    package = small.parent / "site/my_fusions"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "sizes.py").write_text("SCALE = 1\n")
    (package / "notes.py").write_text("")
    (package / "film.py").write_text("from .sizes import SCALE\n" + (ROOT / "docs/examples/film.py").read_text())
    monkeypatch.syspath_prepend(package.parent)

    def settings_id():
        return planned(small, "fusion.module=my_fusions.film:Film", *with_clip(toy))[0].settings_id

    ids = [settings_id()]
    (package / "notes.py").write_text("# The class does not import this.")
    assert settings_id() == ids[0]
    for file, old, new in (("film.py", "1 + scale", "2 + scale"), ("sizes.py", "1", "2")):
        edit(package / file, old, new)
        ids.append(settings_id())
    assert len(set(ids)) == 3


def test_a_planned_run_is_frozen(small):
    with pytest.raises(FrozenInstanceError):
        planned(small)[0].settings_id = "other"


def test_the_same_model_under_two_names_trains_once(small):
    twins = ["method=[one,two]", "variants={one: {preset: transformer}, two: {preset: transformer, evaluate.beam: 1}}"]
    one, two = run_inline(small, *twins)["runs"]
    trained = stamps(small.parent, "workspace/runs/*/model/model.safetensors")
    (three,) = run_inline(small)["runs"]
    assert len(trained) == 1 and stamps(small.parent, "workspace/runs/*/model/model.safetensors") == trained
    assert [run["method"] for run in (one, two, three)] == ["one", "two", "transformer"]
    assert one["dir"] == two["dir"] == three["dir"] and three["resumed_from"] == 12
    assert one["translations"] == three["translations"] != two["translations"]
    assert mmtlab.load("transformer", workspace=small.parent / "workspace").folders == [Path(one["model"])]


def test_translate_and_the_job_file_follow_the_latest_beam(small):
    sources = [line.split("\t")[0] for line in (small.parent / "test.tsv").read_text().splitlines()[1:]]
    written = []
    for beam, penalty in ((1, 1.0), (6, 3.0), (1, 1.0)):
        changes = ["train.max_updates=60", f"evaluate.beam={beam}", f"evaluate.length_penalty={penalty}"]
        (run,) = run_inline(small, *changes)["runs"]
        written.append(Path(run["translations"]["mine"]).read_text().splitlines())
        assert mmtlab.load(run["model"]).translate(sources) == written[-1]
        stored = load_jobs(Path(run["dir"], "job.yaml"))[0].evaluate
        assert (stored.beam, stored.length_penalty) == (beam, penalty)
        assert json.loads(Path(run["dir"], "results.json").read_text())["search"]["beam"] == beam
    assert written[0] == written[2] != written[1]


def test_the_hidden_words_name_an_evaluation(small):
    before = planned(small, "data.mask.colors=true")[0]
    test = small.parent / "test.tsv"
    colour = next(word for word in test.read_text().split() if word in ("red", "blue", "green", "yellow", "black"))
    edit(test, f" {colour} ", " purple ")
    after = planned(small, "data.mask.colors=true")[0]
    assert after.settings_id == before.settings_id and after.evaluation_id != before.evaluation_id


def test_into_english_the_prompter_follows_the_data_alone(small, toy):
    overrides = ["method=imco", *INTO_ENGLISH, *with_clip(toy), *tiny_models.sdxl(small.parent)]
    changes = [[], ["train.lr=0.001"], ["model.dropout=0.2"], ["subwords.merges=50"], ["imagine.prompter.train.lr=0.1"]]
    prompters = [planned(small, *overrides, *change)[0].prompter.settings_id for change in changes]
    assert len(set(prompters[:4])) == 1 and prompters[4] != prompters[0]
    sweep = SweepPlan(small, ROOT / "search_spaces/recipe.yaml", overrides, Workspace.at(small.parent / "workspace"))
    assert {run.prompter.settings_id for run in sweep.corners()} == {prompters[0]}
    drawn = [run_inline(small, *overrides, *change, until="imagine")["work"]["images_drawn"] for change in changes[:2]]
    assert drawn[0] > 0 == drawn[1]


def test_a_prompter_that_version_0_1_trained_keeps_serving(small, toy):
    """That version gave the prompter the job's own recipe."""
    overrides = ["method=imco", "data.source=tr", "data.target=en", *with_clip(toy), *tiny_models.sdxl(small.parent)]
    job = load_jobs(small, overrides)[0]
    recipe = json.dumps(job.model_dump(mode="json", include={"subwords", "model", "train"}))
    fresh = planned(small, *overrides)[0].prompter
    run_inline(small, *overrides, f"imagine.prompter={recipe}", until="prepare")
    kept = planned(small, *overrides)[0].prompter
    assert kept.folder.trained and kept.settings_id != fresh.settings_id
    (kept.folder.model / "model.json").unlink()
    assert planned(small, *overrides)[0].prompter.settings_id == kept.settings_id

    (baseline,) = run_inline(small, *overrides[1:3])["runs"]  # with the prompter's very settings
    assert baseline["dir"].endswith(f"transformer-seed1-{kept.settings_id}")
    assert set(mmtlab.results(small.parent / "workspace").name) == {"transformer"}


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("variants: {gatd: {train: {lr: 1}}}", [], "'gatd', which is no preset.*Did you mean 'gated'"),
        ("method: gated\nvariants: {mine: {preset: gated}}", [], "'mine', but `method` does not name it"),
        ("method: gated\nvariants: {selective: {seed: 2}}", [], "'selective', but `method` does not name it"),
        ("method: gated", ["variants.imco.train.lr=1"], "'imco', but `method` does not name it"),
        ("method: gated\nvariants: {gated: {method: imco}}", [], "give `preset`"),
    ],
)
def test_a_variant_that_would_have_no_effect_is_refused(small, text, overrides, message):
    (small.parent / "mine.yaml").write_text(f"base: job.yaml\n{text}")
    with pytest.raises(InputError, match=message):
        load_jobs(small.parent / "mine.yaml", overrides)


def test_a_variant_has_its_own_seeds_and_its_languages_recipe(small):
    variants = "{french: {preset: easy2hard, seed: [7, 8], data: {target: fr-FR}}}"
    (job := small.parent / "mine.yaml").write_text(f"base: job.yaml\nmethod: [easy2hard, french]\nvariants: {variants}")
    assert [(one.method, one.seed, one.train.lr, one.loss.label_smoothing) for one in load_jobs(job)] == [
        ("easy2hard", 1, 0.008, 0.1),
        ("french", 7, 0.006, 0.2),
        ("french", 8, 0.006, 0.2),
    ]
    assert [one.seed for one in load_jobs(job, ["seed=3"])] == [3, 3]
    assert [one.method for one in load_jobs(job, ["method=easy2hard"])] == ["easy2hard"]


def test_a_sweep_keeps_the_name_that_version_0_1_gave_it(tmp_path):
    space = tmp_path / "loss_weights.yaml"
    space.write_text(
        "loss: {ot: {low: 0.01, high: 1, log: true}, kl: {low: 0.03, high: 3, log: true}, "
        "itc: {low: 0.01, high: 1, log: true}}"
    )
    plan = SweepPlan(STORED / "job.yaml", space, ["seed=1", *IMCO_AS_RELEASED], Workspace.at(tmp_path))
    assert plan.folder.name == "imco-loss_weights-af80fe3eda"


def test_a_stored_job_file_still_names_its_own_run(tmp_path):
    """It lacks the settings that came later, whose defaults would give another model."""
    (folder,) = STORED.glob("workspace/runs/imco-seed1-*")
    here = [f"data.{key}={STORED / name}" for key, name in (("train", "train.tsv"), ("valid", "valid.tsv"))]
    here += [f"data.images={STORED / 'images'}", f"vision.encoder={STORED / 'encoder'}", "data.only_tests=[]"]
    (run,) = Planner(Workspace.at(tmp_path)).plan(load_jobs(folder / "job.yaml", here))
    assert folder.name.endswith(run.settings_id)


def test_a_run_on_the_mean_of_the_patches_is_not_taken_for_one_on_the_embedding(tmp_path):
    def id_of(pooled):
        job = {"method": "gated", "data": DATA, "vision": {"encoder": "facebook/dinov2-small", "pooled": pooled}}
        return Planner(Workspace.at(tmp_path)).plan([load_jobs(job)[0].with_stated(None)])[0].settings_id

    assert id_of("mean") == "7722b0df8f" != id_of(True)  # the first is version 0.2's id for `pooled: true`
