"""Verdicts, from real trainings."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ambiguous import command, command_json, write_job
from helpers import ROOT, run_inline, with_clip
from mmtlab.commands.selection import Texts, select
from mmtlab.errors import InputError
from mmtlab.reports.compare import Choices, compare, systems_of
from mmtlab.reports.outputs import ScoredSplit
from mmtlab.workspace import Workspace

THREE = "seed=[1,2,3] train.max_updates=200"
JAPANESE = {"links": "左", "Mitte": "中央", "rechts": "右", "klein": "小さい", "groß": "大きい"}
JAPANESE |= {"Fledermaus": "蝙蝠", "Schläger": "バット", "Kran ": "クレーン", "Kranich": "鶴"}
JAPANESE |= {"Schleife": "リボン", "Bogen": "弓", "Becher": "コップ", "Lupe": "ルーペ"}


@pytest.fixture(scope="session")
def telling(shared) -> Path:
    """A folder whose workspace has three seeds of a method that the pictures help, and of its text-only control."""
    with Workspace.at(shared / "telling").lock("fixture"):
        if not (shared / "telling/job.yaml").exists():
            write_job(shared / "telling")
        command(f"run {shared}/telling/job.yaml --inline {THREE} --workspace {shared}/telling/workspace")
    return shared / "telling"


@pytest.fixture
def own(telling, tmp_path, monkeypatch) -> Path:
    """A copy of it, as the current folder."""
    monkeypatch.chdir(shutil.copytree(telling, tmp_path / "own"))
    return Path.cwd()


def verdict(line: str) -> dict:
    result = command_json(line)
    return result.get("comparison", result)["verdicts"]["gated"]


def follow(found: dict) -> dict:
    """The verdict that its command gives."""
    return verdict(found["command"].removeprefix("mmtlab ") + " --inline tracking.enabled=false")


def test_telling_pictures_help(own):
    result = command_json("compare")
    assert result["verdicts"]["gated"]["label"] == "helps" and result["verdicts"]["gated"]["left_out"] == 0
    control, shuffle = (test for test in result["tests"] if test["family"] == "verdict")
    means = [system["scores"]["new"]["bleu"]["mean"] for system in result["systems"]]
    assert control["delta"] == pytest.approx(means[0] - means[1]) and control["interval"][0] > 0
    assert control["p_holm"] == control["p"] and shuffle["kind"] == "shuffled"
    by_chrf = command_json("compare --test-metric chrf")
    means = [system["scores"]["new"]["chrf"]["mean"] for system in by_chrf["systems"]]
    assert by_chrf["tests"][0]["delta"] == pytest.approx(means[0] - means[1])
    assert "chrF against its text-only control" in by_chrf["verdicts"]["gated"]["sentence"]


def test_a_difference_in_word_accuracy_can_be_tested(own):
    with pytest.raises(InputError, match="evaluated on the same masked words"):
        command("compare --test-metric word_accuracy")
    command(f"run job.yaml --inline {THREE} evaluate.words=[bat,crane,bow,glass]")
    result = command_json("compare --test-metric word_accuracy")
    gated, control = result["systems"]
    accuracy = gated["scores"]["new"]["word_accuracy"]["mean"]
    over_control, over_shuffled = (test["delta"] for test in result["tests"] if test["family"] == "verdict")
    assert over_control == pytest.approx(accuracy - control["scores"]["new"]["word_accuracy"]["mean"])
    assert over_shuffled == pytest.approx(accuracy - gated["probes"]["new"]["shuffled"]["word_accuracy"]["mean"])
    assert result["verdicts"]["gated"]["label"] == "helps"


def test_pictures_help_in_japanese(own):
    for table in own.glob("*.tsv"):
        rows = [line.split("\t") for line in table.read_text(encoding="utf-8").splitlines()[1:]]
        lines = [
            f"{source}\t{'、'.join(word for stem, word in JAPANESE.items() if stem in target)}です。"
            for source, target in rows
        ]
        table.write_text("\n".join(["source\ttarget", *lines]), encoding="utf-8")
    result = command_json(f"run job.yaml --inline {THREE} data.target=ja")["comparison"]
    assert result["verdicts"]["gated"]["label"] == "helps" and "tok:ja-mecab" in result["signature"]


def test_one_seed_gives_the_figures_and_a_command_that_gives_the_verdict(own):
    result = command_json("compare gated-seed2 gated.text_only-seed2")
    found, test = result["verdicts"]["gated"], result["tests"][0]
    assert found["label"] == "one seed" and f"{test['delta']:+.1f} BLEU" in found["sentence"]
    assert test["p"] < 0.01 and not test["significant"]
    before = sorted(own.glob("workspace/runs/*"))
    assert follow(found)["label"] == "helps" and sorted(own.glob("workspace/runs/*")) == before
    assert verdict("compare gated gated.text_only-seed1")["label"] == "one seed"


def test_several_seeds_of_one_method_end_with_a_verdict(own):
    assert "gated.text_only-" in "".join(command_json("compare gated")["notes"])
    for control in own.glob("workspace/runs/gated.text_only-*"):
        shutil.rmtree(control)
    text = command(f"run job.yaml --inline {THREE} controls=[]")
    assert "gated: No matched control" in text and "'controls=[text_only,permuted]'" in text


def test_a_job_cannot_leave_out_a_control_that_was_trained(own):
    assert verdict(f"run job.yaml --inline {THREE} controls=[]")["label"] == "helps"
    assert verdict(f"run job.yaml --inline {THREE} controls=[] evaluate.beam=3")["label"] == "evaluate again"
    assert verdict(f"compare job.yaml {THREE} evaluate.beam=3")["label"] == "evaluate again"


def test_a_renamed_test_set_counts_once(own):
    before = command_json("compare")
    (own / "job.yaml").write_text((own / "job.yaml").read_text().replace("new:", "final:"))
    command(f"run job.yaml --inline {THREE}")
    after = command_json("compare")
    assert sorted(after["judged_on"]) == ["final", "new"]
    assert after["verdicts"]["gated"]["rows"] == before["verdicts"]["gated"]["rows"]
    assert after["tests"][0]["p"] == before["tests"][0]["p"]


def test_a_gain_or_loss_counts_only_if_the_model_looks(own):
    outputs = select([], Workspace.at(None), Texts(split="new")).outputs
    good, poor = ([output.splits["new"].rows.hypotheses for output in some] for some in (outputs[:3], outputs[3:]))

    def label(method: list, shuffled: list, control: list) -> str:
        changes = [{"hypotheses": a, "probes": {"shuffled": [b]}} for a, b in zip(method, shuffled, strict=True)]
        changes += [{"hypotheses": lines} for lines in control]
        changed = [
            replace(output, splits={"new": ScoredSplit(output.splits["new"].rows.model_copy(update=change))})
            for output, change in zip(outputs, changes, strict=True)
        ]
        return compare(systems_of(changed, Choices()), Choices()).verdicts["gated"].label

    cut = [[line.rpartition(" ")[0] for line in lines] for lines in poor]
    assert (label(good, poor, poor), label(good, good, poor)) == ("helps", "not significant")
    assert (label(poor, cut, good), label(poor, poor, good)) == ("hurts", "not significant")


def test_a_model_that_learnt_nothing_is_called_that(own):
    result = command_json("run job.yaml --inline seed=[1,2] train.max_updates=3")["comparison"]
    assert result["verdicts"]["gated"]["label"] == "learnt nothing"
    assert "gated.text_only learnt nothing." in result["notes"]


def test_rows_from_training_are_left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(write_job(tmp_path, "random").parent)
    result = command_json("run job.yaml --inline seed=[1,2] train.max_updates=300 data.test.old=old.tsv")["comparison"]
    recited, guessed = (system["scores"]["old"]["bleu"]["mean"] for system in result["systems"])
    assert recited > guessed + 20
    found = result["verdicts"]["gated"]
    assert (found["label"], found["rows"], found["left_out"]) == ("not significant", 60, 40)
    assert "40 of 100 rows were left out" in found["detail"]
    assert verdict("compare --split old")["label"] == "no unseen rows"


def test_one_picture_on_every_row_leaves_no_row(tmp_path, monkeypatch):
    monkeypatch.chdir(write_job(tmp_path, "identical").parent)
    found = verdict("run job.yaml --inline train.max_updates=80")
    assert found["label"] == "no unseen rows" and "60 of the 60 rows" in found["sentence"]


def test_a_row_is_seen_by_its_unmasked_sentence_or_by_its_images_content(small, toy):
    folder = small.parent
    rows = [line.split("\t") for line in (folder / "test.tsv").read_text().splitlines()[1:]]
    train = [line.split("\t") for line in (folder / "train.tsv").read_text().splitlines()[1:]]
    rows = [[f"{source} Now {number}", target, image] for number, (source, target, image) in enumerate(rows)]
    rows[0][:2] = train[0][0], "Eine andere Übersetzung."
    shutil.copy(folder / "images" / train[1][2], folder / "images" / rows[1][2])
    (folder / "test.tsv").write_text("\n".join(["source\ttarget\timage", *map("\t".join, rows)]))
    run = run_inline(small, "method=gated", "data.mask.keep_first=2", *with_clip(toy))["runs"][0]
    found = select([run["dir"]], Workspace.at(folder / "workspace"), Texts()).outputs[0].splits["mine"].rows
    assert found.sentence_seen == [True, *[False] * 6] and found.image_seen == [False, True, *[False] * 5]


def test_a_control_with_another_latest_beam_still_counts(own):
    before = command_json("compare")
    for job in own.glob("workspace/runs/gated.text_only-seed[12]-*/job.yaml"):
        command(f"run {job} --inline evaluate.beam=2 tracking.enabled=false")
    after = command_json("compare")
    assert after["tests"] == before["tests"] and after["verdicts"] == before["verdicts"]
    assert "earlier evaluation, with beam 1" in after["notes"][0]


def test_a_control_that_never_had_the_same_beam_withholds_the_verdict(own):
    for evaluation in own.glob("workspace/runs/gated-*/evaluations"):
        shutil.rmtree(evaluation)
    command(f"run job.yaml --inline {THREE} controls=[] evaluate.beam=2")
    found = verdict("compare")
    assert found["label"] == "evaluate again" and follow(found)["label"] == "helps"


def test_a_verdict_on_validation_says_so(own):
    (control,) = own.glob("workspace/runs/gated.text_only-seed1-*")
    shutil.rmtree(control / "evaluations")
    command(f"run {control}/job.yaml --inline data.only_tests=[] tracking.enabled=false")
    result = command_json("compare")
    assert result["verdicts"]["gated"]["sentence"].startswith("On validation data")
    assert "'new' is left out, since not every run was evaluated on it: gated.text_only." in result["notes"]


def test_a_new_test_set_does_not_hide_the_older_ones(own):
    command(f"run job.yaml --inline {THREE} data.test.old=old.tsv data.only_tests=[old]")
    result = command_json("compare")
    assert sorted(result["judged_on"]) == ["new", "old"] and result["verdicts"]["gated"]["left_out"] == 40


def test_an_evaluation_without_the_record_of_seen_rows_says_what_to_run(own):
    for evaluation in own.glob("workspace/runs/gated-*/evaluations/*"):
        results = json.loads((evaluation / "results.json").read_text()) | {"evaluation": "earlier"}
        earlier = evaluation.rename(evaluation.with_name("earlier"))
        for file in (earlier / "results.json", earlier.parents[1] / "results.json"):
            file.write_text(json.dumps(results))
        (earlier / "new.json").write_text((earlier / "new.json").read_text().replace("_seen", "_unknown"))
    found = verdict("compare")
    assert found["label"] == "evaluate again" and follow(found)["label"] == "helps"


def test_format_1_runs_are_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "old"))
    stored = json.loads(next(Path().glob("workspace/runs/imco-seed1-*/results.json")).read_text())
    result = command_json("compare")
    assert result["systems"][0]["scores"]["mine"]["bleu"]["mean"] == pytest.approx(stored["scores"]["mine"]["bleu"])
    assert "imco-seed2" in result["notes"][0]
