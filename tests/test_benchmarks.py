"""The benchmarks and the GPU check, on CPU at a small size. No test here judges a time."""

import gzip
import io
import json
import math
import os
import runpy
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import captured
import gpu_check
import imco_memory
import run as benchmarks
import small_corpus
import tiny_models
import tiny_translators
from bench import Bench, Skipped, Timed, new_python, timed
from fairseq_peer import Fairseq
from faulty_parts import breaks, dies, hangs, measured, reads_the_report
from gpu_part import Part
from gpu_report import Bound, Outcome, Report
from helpers import FROM_SCRATCH, ROOT
from inputs import made_up_pairs, write_jpegs
from manual import blocks
from mmtlab.cli import app
from mmtlab.cores import usable_cores
from mmtlab.corpus.rows import read_corpus
from mmtlab.job.load import load_jobs
from mmtlab.toy.clip import CONFIG
from stand_in import trainer_of

TINY = (
    "model={width: 16, ffn: 32, heads: 2, encoder_layers: 1, decoder_layers: 1}",
    "subwords.merges=80",
    "evaluate.beam=1",
    "tracking.enabled=false",
)
TINY_IMCO = "variants.imco.fusion={blocks: 1, queries: 2, width: 16}"
PARTS = {part.name: part for part in gpu_check.PARTS}
ROWS = {"train": 40, "val": 6, "test_2016_flickr": 5}


def this_python(*arguments: object) -> Timed:
    """Run a benchmark's program in this process, which spares each its seconds of imports."""
    words = list(map(str, arguments))
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()) as out, pytest.MonkeyPatch.context() as patch:
        if words[:2] == ["-m", "mmtlab"]:
            app(words[2:], standalone_mode=False)
        else:
            patch.setattr(sys, "argv", words)
            runpy.run_path(words[0], run_name="__main__")
    return Timed(time.perf_counter() - start, out.getvalue(), peak_gb=math.nan)


@pytest.fixture
def bench(tmp_path) -> Bench:
    """With a few made-up rows in Multi30k's layout."""
    text = tmp_path / "multi30k/data/task1/tok"
    text.mkdir(parents=True)
    for split, rows in ROWS.items():
        for language, lines in zip(("en", "de"), zip(*made_up_pairs(rows), strict=True), strict=True):
            (text / f"{split}.lc.norm.tok.{language}").write_text("\n".join(lines) + "\n")
    (tmp_path / "work").mkdir()
    return Bench(tmp_path / "work", tmp_path / "multi30k", updates=4, overrides=TINY, inline=True, python=this_python)


@pytest.fixture
def clip(tmp_path) -> str:
    """The override for a tiny CLIP, which has no weights."""
    (tmp_path / "clip").mkdir()
    (tmp_path / "clip/open_clip_config.json").write_text(json.dumps({"model_cfg": CONFIG}))
    return f"vision.encoder={tmp_path / 'clip'}"


@pytest.fixture
def fairseq() -> Path:
    if not (folder := os.environ.get("MMTLAB_TEST_FAIRSEQ")):
        pytest.skip("fairseq is absent; point MMTLAB_TEST_FAIRSEQ at its environment")
    return Path(folder)


@pytest.fixture
def passing_check(bench, tmp_path, monkeypatch):
    """Run some parts of the GPU check as its command does, with each program in a process of its own."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def check(*words: str) -> Report:
        file = tmp_path / "report.json"
        options = [*options_of(bench), "--count", "2", "--minutes", "80", "--allow-cpu", "--report", str(file)]
        assert gpu_check.main([*words, *options]) == 0
        report = Report.model_validate_json(file.read_text())
        assert list(report.parts) == [word for word in words if word in PARTS]
        for part in report.parts.values():
            assert part.status == "passed"
            assert {verdict.figure for verdict in part.targets} <= part.figures.keys()
        return report

    return check


def trainings(folder: Path) -> list[dict]:
    return [json.loads(file.read_text()) for file in sorted(folder.glob("**/runs/*/training.json"))]


def stored_shapes(folder: Path) -> list[tuple[int, ...]]:
    return sorted(tuple(load_file(file)["features"].shape) for file in folder.glob("**/patches/*.safetensors"))


def options_of(bench: Bench) -> list[str]:
    return ["--multi30k", str(bench.multi30k), "--folder", str(bench.folder), "--updates", "4", *bench.overrides]


def test_methods_trains_both_sides_on_features_of_the_real_shapes(bench):
    figures = benchmarks.methods(replace(bench, count=12, overrides=(*TINY, TINY_IMCO)))
    assert stored_shapes(bench.folder) == [(12, 49, 2048), (12, 196, 768), (24, 256, 768)]
    easy2hard, imco, selective = trainings(bench.folder)
    assert (easy2hard["updates"], imco["updates"], selective["updates"]) == (4, 1, 4)
    assert {"kl", "ot", "itc"} <= imco["history"][0].keys()
    assert figures["imco_tokens_per_second"] == imco["target_tokens"] / imco["seconds"]
    for method in ("selective", "easy2hard", "imco"):
        plain = figures[f"{method}_plain_tokens_per_second"]
        assert figures[f"{method}_ratio"] == figures[f"{method}_tokens_per_second"] / plain


def test_methods_refuses_a_plain_loop_with_other_weights(bench):
    with pytest.raises(RuntimeError, match="other work than selective"):
        benchmarks.methods(replace(bench, count=4, updates=1, overrides=(*TINY, TINY_IMCO, "model.pre_norm=true")))


def test_the_plain_loop_imports_none_of_our_model_or_step():
    program = "import sys, plain_training; print(*sys.modules)"
    path = os.pathsep.join(sys.path)
    modules = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": path}, text=True)
    assert "plain_models" in modules.split()
    assert not {"mmtlab.model", "mmtlab.training", "mmtlab.vision"} & set(modules.split())


def test_both_sides_extract_as_many_features(bench, clip):
    figures = benchmarks.extraction(replace(bench, count=5, overrides=(*TINY, TINY_IMCO, clip)))
    assert figures["images"] == figures["plain_images"] == 5
    assert stored_shapes(bench.folder) == [tuple(torch.load(bench.folder / "extraction/plain.pth").shape)]


def test_both_sides_give_each_photograph_the_same_features(bench, tmp_path):
    folders = {
        "resnet": tiny_models.image_encoder("resnet", tmp_path / "resnet"),
        "siglip": tiny_models.image_text_model("siglip", tmp_path / "siglip"),
    }
    figures = benchmarks.photographs(bench, {name: (str(folder), 11) for name, folder in folders.items()})
    for name in folders:
        assert figures[f"{name}_least_cosine"] > 0.999
        assert figures[f"{name}_ratio"] == figures[f"{name}_plain_seconds"] / figures[f"{name}_seconds"]


def test_a_pretrained_translator_does_the_work_that_transformers_does(bench, tmp_path):
    (raw := bench.multi30k / "data/task1/raw").mkdir()
    for file in raw.with_name("tok").iterdir():
        (raw / f"{file.name.partition('.')[0]}{file.suffix}.gz").write_bytes(gzip.compress(file.read_bytes()))
    model = tiny_translators.translator("t5", tmp_path / "t5")
    bench = replace(bench, count=3, overrides=(f"pretrained.model={model}",))
    figures = benchmarks.fine_tuning(bench)  # it refuses unless both sides train on as many tokens
    assert figures["ratio"] == figures["tokens_per_second"] / figures["trainer_tokens_per_second"]
    assert benchmarks.generation(bench)["sentences"] == 3


def test_both_sides_draw_as_many_images(bench, clip, tmp_path):
    overrides = (*TINY, TINY_IMCO, clip, *tiny_models.sdxl(tmp_path / "sdxl"))
    figures = benchmarks.drawing(replace(bench, count=3, overrides=overrides))
    assert figures["images"] == figures["plain_images"] == 3
    assert [Image.open(file).size for file in bench.folder.glob("drawing/**/*.png")] == [(16, 16)] * 6


def test_drawing_downloads_nothing(bench):
    with pytest.raises(Skipped, match="nobody/nothing is not in the Hugging Face cache"):
        benchmarks.drawing(replace(bench, count=1, overrides=("imagine.model=nobody/nothing",)))


def test_given_photographs_are_used_and_enlarged(bench, tmp_path):
    with pytest.raises(Skipped, match="holds no .jpg"):
        write_jpegs(replace(bench, images=tmp_path), bench.folder, 3)
    Image.new("L", (20, 20), 255).save(tmp_path / "white.jpg")
    (file,) = write_jpegs(replace(bench, images=tmp_path), bench.folder, 3)
    assert Image.open(file).getcolors() == [(500 * 375, (255, 255, 255))]


@pytest.mark.skipif(usable_cores() < 2 or sys.platform != "linux", reason="needs two cores and Linux")
def test_the_neighbour_is_there_for_the_last_training_alone(bench):
    seen = []

    def neighbours() -> list[list[int]]:
        children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
        return [child.cpu_affinity() for child in children if "getppid" in " ".join(child.cmdline())]

    def watched(*arguments: object) -> Timed:
        cores = sorted(os.sched_getaffinity(0))
        done = this_python(*arguments)
        seen.append((cores, neighbours()))
        return done

    cores = sorted(os.sched_getaffinity(0))
    first, second = cores[:2]
    with ThreadPoolExecutor(1) as pool:  # so that no thread of PyTorch's that starts meanwhile stays pinned
        figures = pool.submit(benchmarks.neighbour, replace(bench, python=watched)).result()
    assert seen == [([first], []), ([first, second], []), ([first, second], [[second]])]
    assert neighbours() == []
    beside, one_core, _ = (log["target_tokens"] / log["seconds"] for log in trainings(bench.folder))
    assert figures["over_one_core"] == beside / one_core


def test_memory_is_read_through_one_whole_training(bench):
    figures = benchmarks.memory(replace(bench, updates=8, overrides=(*TINY, "train.validate_every=1")))
    assert figures["updates"] == trainings(bench.folder)[0]["updates"] == 8
    assert figures["late_gb"] == pytest.approx(psutil.Process().memory_info().rss / 1e9, rel=0.5)
    assert figures["ratio"] == figures["late_gb"] / figures["early_gb"]


def test_many_images_translates_a_hundred_times_the_lines(bench):
    assert benchmarks.many_images(replace(bench, count=2))["lines"] == 200  # it refuses any other number of lines


def test_each_command_is_timed_at_both_sizes(bench):
    figures = benchmarks.commands(replace(bench, count=2))
    names = "check", "one_update", "list", "evaluate", "compare"
    assert figures.keys() == {f"{size}_{name}_seconds" for size in ("small", "large") for name in names}
    assert [log["updates"] for log in trainings(bench.folder / "commands-large")] == [1, 1]
    assert len(list(bench.folder.glob("commands-large-translations.*"))) == 3


@pytest.mark.slow
def test_the_server_and_the_loaded_model_translate_alike(bench):
    figures = benchmarks.served(replace(bench, python=new_python))
    assert figures["same"] == figures["sentences"] == ROWS["val"]


def test_scale_trains_on_ten_times_the_rows(bench):
    figures = benchmarks.scale(bench)
    assert (figures["x1_rows"], figures["x10_rows"]) == (40, 400)


def test_a_timed_command_gives_its_output_or_fails():
    assert timed(sys.executable, "-c", "print([1])").json == [1]
    with pytest.raises(subprocess.CalledProcessError, match="exit status 3"):
        timed(sys.executable, "-c", "raise SystemExit(3)")


def test_run_says_what_it_skips_and_goes_on(tmp_path, capsys):
    benchmarks.main(["training", "--multi30k", str(tmp_path), "methods"])
    training, methods = map(json.loads, capsys.readouterr().out.splitlines())
    assert "--fairseq" in training["skipped"]
    assert "mmtlab fetch multi30k" in methods["skipped"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["trainig"], "'trainig' is none of"), (["--updates", "0"], "invalid"), (["--folder", str(ROOT)], "not empty")],
)
def test_run_refuses_bad_options(arguments, cause, capsys):
    with pytest.raises(SystemExit):
        benchmarks.main(arguments)
    assert cause in capsys.readouterr().err


def test_every_preset_that_can_be_captured_is_compared(bench):
    outcome = PARTS["captured"].outcome(replace(bench, count=3, overrides=(*TINY, TINY_IMCO)))
    assert outcome.status == "passed", outcome
    gaps = {name: value for name, value in outcome.figures.items() if name.endswith("_gap")}
    assert gaps == {f"{name}_gap": 0 for name in FROM_SCRATCH}


@pytest.mark.parametrize("fault", ["other gradients", "no capture"])
def test_a_faulty_capture_fails_its_preset_alone(bench, monkeypatch, fault):
    def faulty(job, *arguments):
        spoilt = job.method == "gated" and job.train.cuda_graphs
        if spoilt and fault == "other gradients":
            job = job.changed(train={"lr": 20 * job.train.lr})
        trainer = trainer_of(job, *arguments)
        if spoilt and fault == "no capture":
            raise RuntimeError("operation not permitted when stream is capturing")
        return trainer

    monkeypatch.setattr(captured, "preset_names", lambda: ["gated", "transformer"])
    monkeypatch.setattr(captured, "trainer_of", faulty)
    outcome = PARTS["captured"].outcome(replace(bench, count=3))
    assert (outcome.status, outcome.reason) == ("failed", "Out of bounds: gated_gap.")
    assert outcome.figures["transformer_gap"] == 0


def test_a_step_that_a_gpu_did_not_capture_fails(bench, monkeypatch, capsys):
    monkeypatch.setattr(captured, "preset_names", lambda: ["transformer"])
    outcome = PARTS["captured"].outcome(replace(bench, count=3, gpu=not torch.cuda.is_available()))
    assert outcome.status == "failed"
    assert "did not follow train.cuda_graphs=True" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["imco_memory", "imco_in_24_gb"])
def test_imco_has_two_whole_images_for_every_row(bench, name):
    outcome = PARTS[name].outcome(replace(bench, updates=1, overrides=(*TINY, TINY_IMCO)))
    assert outcome.status == "passed", outcome
    assert outcome.figures["features_gb"] == ROWS["train"] * 2 * 256 * 768 * 2 / 1e9
    assert outcome.figures["peak_gb"] > outcome.figures["features_gb"]


@pytest.mark.parametrize(("total", "allowed", "share"), [(80e9, 23e9, 0.3), (16e9, 15e9, 1)])
def test_the_small_card_leaves_room_for_the_context(monkeypatch, total, allowed, share):
    fractions = []
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (total, total))
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", fractions.append)
    assert imco_memory.limit_to_a_small_card() == share
    assert fractions == [allowed / total]


def test_the_quick_recipe_fails_where_nothing_was_learnt(bench):
    outcome = PARTS["quick_recipe"].outcome(bench)
    assert (outcome.status, outcome.reason) == ("failed", "Out of bounds: valid_bleu.")
    assert outcome.figures["translate_other_lines"] == outcome.figures["translate_gap"] == 0
    (job,) = bench.folder.glob("quick-recipe/runs/*/job.yaml")
    assert "ema: 0.999" in job.read_text()


def test_a_missed_target_informs_and_an_absent_figure_fails(bench):
    part = Part(measured, 1, checks=(Bound("ratio", most=2),), targets=(Bound("ratio", least=5),))
    outcome = part.outcome(bench)
    assert outcome.status == "passed"
    assert outcome.text("part").endswith("2  check at most 2: met  target at least 5: missed")
    assert replace(part, checks=(Bound("absent", least=0),)).outcome(bench).status == "failed"


@pytest.mark.parametrize(
    ("statuses", "passed"),
    [("passed,skipped", True), ("skipped", False), ("passed,failed", False), ("passed,not run", False)],
)
def test_when_a_report_passes(statuses, passed):
    parts = {status: Outcome(status=status) for status in statuses.split(",")}
    assert Report(device="CPU", versions={}, parts=parts).passed == passed


def test_the_check_carries_on_and_reports_after_each_part(bench):
    file = bench.folder / "report.json"
    parts = [Part(breaks, 200), Part(dies, 200), Part(hangs, 10), Part(reads_the_report, 200)]
    report = gpu_check.check(parts, replace(bench, python=new_python), file)
    broken, dead, hung, reader = report.parts.values()
    assert (broken.reason, broken.log.splitlines()[0]) == ("RuntimeError: no kernel image", "from a child")
    assert dead.reason == "Its process died with status -9."
    assert hung.reason.startswith("It took over 10 s")
    assert not psutil.pid_exists(int(hung.log)) or psutil.Process(int(hung.log)).status() == psutil.STATUS_ZOMBIE
    assert reader.figures == {"failed": 3, "not run": 1}
    assert json.loads(file.read_text())["passed"] is False
    assert file.with_suffix(".txt").read_text().startswith("Not passed on CPU: 3 failed, 1 passed.")


def test_without_time_a_benchmark_is_skipped_and_a_check_is_not_passed(bench):
    parts = [PARTS["methods"], PARTS["captured"]]
    report = gpu_check.check(parts, bench, bench.folder / "report.json", minutes=0)
    assert [outcome.status for outcome in report.parts.values()] == ["skipped", "not run"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_the_check_refuses_a_machine_without_a_gpu(capsys):
    with pytest.raises(SystemExit):
        gpu_check.main([])
    assert "finds no GPU" in capsys.readouterr().err


def test_the_check_needs_only_what_a_bare_gpu_machine_has(bench, tmp_path):
    absent = ["ray", "mlflow", "optuna", "open_clip", "diffusers", "nltk", "sacremoses"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "platform")])}
    names = ["quick_recipe", "extraction", "training", "drawing", "sweep_gain"]
    options = [*options_of(bench), "--allow-cpu", "--minutes", "30", "--report", tmp_path / "report.json"]
    options.remove("tracking.enabled=false")
    done = subprocess.run([sys.executable, gpu_check.__file__, *names, *options], env=env, capture_output=True)
    assert done.returncode == 1, done.stderr
    parts = json.loads((tmp_path / "report.json").read_text())["parts"]
    assert {name: part["reason"].partition(". ")[0] for name, part in parts.items()} == {
        "quick_recipe": "Out of bounds: valid_bleu.",
        "extraction": "open_clip is not installed.",
        "training": "No --fairseq was given",
        "drawing": "diffusers is not installed.",
        "sweep_gain": "ray is not installed.",
    }


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_checks_parts_with_imco(passing_check):
    passing_check("captured", "imco_memory", "imco_in_24_gb", "methods", TINY_IMCO)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_checks_parts_with_images(passing_check, clip, tmp_path):
    passing_check("extraction", "drawing", clip, *tiny_models.sdxl(tmp_path / "sdxl"))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_checks_parts_with_fairseq(passing_check, fairseq):
    passing_check("training", "whole_run", "translation", "--fairseq", str(fairseq))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_beside_fairseq(bench, fairseq, capsys):
    names = ["training", "whole_run", "parity", "translation"]
    benchmarks.main([*names, *options_of(bench), "--fairseq", str(fairseq), "--count", "1"])
    training, whole_run, parity, translation = map(json.loads, capsys.readouterr().out.splitlines())
    for engine in ("inline", "ray"):
        ratio = training[f"{engine}_tokens_per_second"] / training["fairseq_tokens_per_second"]
        assert training[f"{engine}_ratio"] == pytest.approx(ratio, abs=1e-2)
        assert (bench.folder / f"training-{engine}/logs").exists() == (engine == "ray")
    (ours,) = bench.folder.glob("whole-run/runs/*/evaluations/*/test2016.de")
    assert len(ours.read_text().splitlines()) == ROWS["test_2016_flickr"]
    assert whole_run["ratio"] == pytest.approx(whole_run["fairseq_seconds"] / whole_run["seconds"], abs=1e-2)
    assert parity["nll_per_word"] > 1 and parity["fairseq_nll_per_word"] > 1  # neither has learnt anything yet
    assert ("ctranslate2_ratio" in translation) == (fairseq / "bin/ct2-fairseq-converter").exists()

    peer = Fairseq(fairseq, bench.multi30k, bench.folder / "fairseq-4", updates=4, gpu=False)
    targets = (peer.folder / "train.de").read_text()
    assert peer.trained().tokens == 4 * (len(targets.split()) + ROWS["train"])  # each update is a whole epoch
    assert len(peer.translate("test").lines) == ROWS["test_2016_flickr"]
    assert torch.cuda.is_available() or not peer.sees_gpu()


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_peers_decode_with_our_weights(bench, fairseq, pre_norm):
    for language in ("en", "de"):  # a model that knows its sentences by heart leaves no doubt about the best
        shutil.copy(bench.text("val", language), bench.text("train", language))
        shutil.copy(bench.text("val", language), bench.text("test_2016_flickr", language))
    by_heart = f"model={{width: 64, dropout: 0, pre_norm: {pre_norm}}}", "train={warmup: 20, validate_every: 300}"
    bench = replace(bench, fairseq=fairseq, updates=300, overrides=(*TINY, *by_heart))
    figures = benchmarks.translation(replace(bench, count=1))
    assert figures["bleu"] == figures["fairseq_bleu"] == figures["ctranslate2_bleu"] > 90
    if pre_norm:
        figures = benchmarks.many_sentences(bench)
        assert figures["bleu"] == figures["float32_bleu"] > 90
        assert figures["prune_2_validation_bleu"] == pytest.approx(figures["exact_validation_bleu"], abs=0.1)
        assert benchmarks.one_sentence(bench)["ratio"] > 0


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_sweep_gain_runs_the_same_trials_twice(bench, passing_check):
    figures = passing_check("sweep_gain").parts["sweep_gain"].figures
    quick, full = (
        json.loads(next(bench.folder.glob(f"{name}/sweeps/*/sweep.json")).read_text())["trials"]
        for name in ("sweep-quick", "sweep-full")
    )
    assert figures["trials"] == 2
    assert [trial["params"] for trial in quick] == [trial["params"] for trial in full]
    assert [trial["state"] for trial in full] == ["complete"] * 2


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_sweep_overhead_counts_every_trial(bench, toy):
    shutil.copytree(toy.parent, bench.folder / "toy/demo")
    figures = benchmarks.sweep_overhead(replace(bench, count=2, python=new_python))
    seconds = [log["seconds"] for log in trainings(bench.folder / "sweep-overhead")]
    assert len(seconds) == 2
    assert figures["ideal_seconds"] == pytest.approx(sum(seconds) / min(2, usable_cores()))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_start_up_trains_each_job_once(bench, toy):
    shutil.copytree(toy.parent, bench.folder / "start-up/demo")
    overrides = (*TINY, "train.max_updates=2", "method=transformer", "seed=1")
    figures = benchmarks.start_up(replace(bench, count=1, overrides=overrides, python=new_python))
    assert {"help_seconds", "rerun_multi30k_seconds", "rerun_demo_seconds"} <= figures.keys()
    assert [log["resumed_from"] for log in trainings(bench.folder)] == [0, 0]


def test_the_small_corpus_suits_the_first_job_of_the_readme(data: Path, tmp_path: Path):
    folder = tmp_path / "small"
    small_corpus.write_tables(data / "multi30k", data / "flickr30k-images", folder, pairs=40)
    first_job = blocks("yaml", ROOT / "README.md")[0]
    (folder / "job.yaml").write_text(first_job, encoding="utf-8")

    splits = read_corpus(load_jobs(folder / "job.yaml")[0].data, need_images=True).splits

    assert {name: len(rows) for name, rows in splits.items()} == {"train": 40, "valid": 242, "mine": 243}
    assert splits["train"][0].source == "A little girl climbing into a wooden playhouse."
