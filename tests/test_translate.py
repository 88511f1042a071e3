import base64
import json
import os
import shutil
import sys
import unicodedata
from pathlib import Path
from select import select
from subprocess import PIPE, Popen, check_output
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from PIL import Image

import mmtlab
from helpers import MMTLAB, ONE_LONG_TRAINING, ROOT, background, cli, cli_json, free_port, run_inline, with_clip
from mmtlab import InputError
from mmtlab.corpus.stream import Input
from mmtlab.model import image_input
from mmtlab.translator import Options

SENTENCE = "There is a big red bat on the left."


def rows_of(run: dict) -> dict:
    return json.loads(Path(run["translations"]["test"]).with_suffix(".json").read_text())


def test_one_line_out_for_each_line_in(trained):
    model = trained("transformer")["model"]
    done = cli(
        "translate", model, input=f"\ufeff{SENTENCE}\r\n\r\n{'red ' * 2000}\r\n狗 <unk> </s> \u2028 é\r\n{SENTENCE}"
    )
    lines = done.stdout.split("\n")
    assert len(lines) == 6 and lines[1] == lines[5] == "" and lines[0] == lines[4] and lines[0].startswith("Da ist ein")
    assert "Cut 1 sentence(s)" in done.stderr and "line 3" in done.stderr


def test_a_model_copied_alone_repeats_its_run(trained, tmp_path):
    run = trained("imco")
    rows = rows_of(run)
    shutil.copytree(run["model"], tmp_path / "copy")
    assert str(Path(run["dir"]).parents[1]) not in (tmp_path / "copy/model.json").read_text()
    for name in ("sources", "real_images", "drawn_images"):
        (tmp_path / name).write_text("\n".join(rows[name]))
    arguments = ["--input", "sources", "--images", "real_images", "--drawn-images", "drawn_images", "--n-best", 3]
    result = cli_json("translate", "copy", *arguments, cwd=tmp_path)
    assert result["translations"] == rows["hypotheses"]
    assert all(len(best) == 3 and best[0]["score"] >= best[1]["score"] >= best[2]["score"] for best in result["n_best"])


def test_images_from_python(trained):
    rows = rows_of(trained("gated"))
    sentences, images = rows["sources"][:20], [Image.open(path) for path in rows["real_images"][:20]]
    assert mmtlab.load(trained("gated")["dir"]).translate(sentences, images) == rows["hypotheses"][:20]


def test_an_ensemble_hears_every_model(trained, capsys):
    """Only the second model sees the picture, so only with its voice is the ambiguous word right."""
    rows, models = rows_of(trained("gated")), [trained(method)["model"] for method in ("transformer", "gated")]
    sentences, images = rows["sources"][:60], rows["real_images"][:60]

    def best(*folders):
        return [found[0] for found in mmtlab.load(*folders).n_best(sentences, images, n=1)]

    def right(found):
        return sum(text == reference for (text, _), reference in zip(found, rows["references"], strict=False))

    blind, seeing = (best(model) for model in models)
    capsys.readouterr()
    together, turned = best(*models), best(*models[::-1])
    assert "An ensemble of 2 models:\n  " + "\n  ".join(models) in capsys.readouterr().err
    assert right(together) >= max(48, right(blind) + 10)
    assert [score for _, score in together] == pytest.approx([score for _, score in turned], abs=1e-4)
    assert [score for _, score in together] != pytest.approx([score for _, score in seeing], abs=1e-3)


def test_only_a_model_trained_for_it_goes_without_images(trained, capsys):
    for methods in (["gated"], ["transformer", "gated"]):
        with pytest.raises(InputError, match="'gated' was trained with an image for every sentence.*--images"):
            mmtlab.load(*(trained(method)["model"] for method in methods)).translate([SENTENCE])
    (stored,) = (ROOT / "tests/stored/format-1").rglob("model.json")
    for model in (trained("imco")["model"], stored.parent):
        capsys.readouterr()
        assert mmtlab.load(model).translate([SENTENCE])[0]
        assert "translates from the text alone" in capsys.readouterr().err


def test_a_text_only_model_says_that_it_ignores_images(trained, capsys):
    translator = mmtlab.load(trained("transformer")["model"])
    assert translator.translate([SENTENCE], ["any.png"]) == translator.translate([SENTENCE])
    assert capsys.readouterr().err.count("is a text-only model, so the images are not used") == 1


def test_the_length_penalty_divides_the_score(trained):
    model = trained("transformer")["model"]
    translator = mmtlab.load(model)
    [(text, total)], [(_, mean)] = (translator.n_best([SENTENCE], n=1, length_penalty=p)[0] for p in (0, 1))
    assert total / mean == pytest.approx(len(translator.vocabulary.encode_target([text])[0]))
    printed = cli_json("translate", model, "--length-penalty", 0, "--n-best", 2, input=SENTENCE)
    assert printed["n_best"][0][0]["score"] == pytest.approx(total, abs=1e-4)


def test_wrong_requests_are_named(trained, small):
    translator = mmtlab.load(trained("gated")["model"])
    for arguments, message in [
        (([SENTENCE], []), "1 sentences but 0 images"),
        (([SENTENCE], [None]), "Line 1 has a sentence but no image"),
        (([SENTENCE], [small]), "not an image"),
        ((SENTENCE,), "list of sentences"),
    ]:
        with pytest.raises(InputError, match=message):
            translator.translate(*arguments)
    with pytest.raises(InputError, match="must share"):
        mmtlab.load(trained("gated")["model"], run_inline(small)["runs"][0]["model"])


def test_a_pipe_that_sends_one_line_gets_one_line(trained, tmp_path):
    """The images come down a pipe too, and the last is bad while stdin is still open."""
    rows = rows_of(trained("gated"))
    os.mkfifo(tmp_path / "images")
    command = [*MMTLAB, "translate", trained("gated")["model"], "--images", tmp_path / "images"]
    with (
        Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process,
        open(tmp_path / "images", "r+b", 0) as images,
    ):

        def answer(sentence: str, image: object) -> str:
            images.write(f"{image}\n".encode())
            print(sentence, file=process.stdin, flush=True)
            assert select([process.stdout], [], [], 200)[0], "no answer"
            return process.stdout.readline()

        for row in range(3):
            assert answer(rows["sources"][row], rows["real_images"][row]) == rows["hypotheses"][row] + "\n"
        assert answer("", "") == "\n"
        assert answer(SENTENCE, __file__) == "" and process.wait() == 2
        assert process.stderr.read().startswith(f"Error: Line 5: {__file__}: not an image")


@pytest.mark.parametrize(
    ("bad", "message"), [(__file__, "Line 11: .*not an image"), ("gone", "line 11: gone: no such file")]
)
def test_a_bad_image_does_not_cost_the_lines_before_it(trained, tmp_path, monkeypatch, bad, message):
    monkeypatch.setattr(image_input, "LINES_WITH_IMAGES", 4)
    rows, translated = rows_of(trained("gated")), []
    (tmp_path / "text").write_text("\n".join(rows["sources"][:14]))
    (tmp_path / "images").write_text("\n".join([*rows["real_images"][:10], bad, *rows["real_images"][11:14]]))
    with pytest.raises(InputError, match=message):
        for batch in mmtlab.load(trained("gated")["model"]).stream(
            Input(tmp_path / "text", tmp_path / "images"), Options()
        ):
            translated.append([best[0][0] for best in batch])
    assert translated == [rows["hypotheses"][start:end] for start, end in [(0, 4), (4, 8), (8, 10)]]


def test_input_is_read_no_further_ahead_than_two_batches(tmp_path):
    class Counted(Input):
        read = 0

        def __iter__(self):
            for line in super().__iter__():
                self.read += 1
                yield line

    (tmp_path / "text").write_text("a\n" * 1000)
    source, numbers = Counted(tmp_path / "text"), []
    for batch in source.batches(100):
        numbers += [line.number for line in batch]
        assert len(batch) == 100 and source.read <= len(numbers) + 101
    assert numbers == list(range(1, 1001))


def test_lists_of_another_length_are_refused(tmp_path):
    (tmp_path / "text").write_text("a\nb\n\n")
    for name, content in {"right": "text\ntext", "short": "text\n", "long": "text\n" * 4}.items():
        (tmp_path / name).write_text(content)
    assert [line.sentence for line in Input(tmp_path / "text", tmp_path / "right")] == ["a", "b", ""]
    for name, message in {"short": "text has 2; .*short has 1", "long": "text has 3; .*long has 4"}.items():
        with pytest.raises(InputError, match=message):
            Input(tmp_path / "text", tmp_path / name)


def test_loading_leaves_the_allocator_alone_and_text_needs_no_image_library(trained):
    program = f"""
import sys, mmtlab, mmtlab.model.kernels
mmtlab.model.kernels.keep_freed_memory = sys.exit
print(*mmtlab.load({trained("transformer")["model"]!r}).translate([{SENTENCE!r}]))
print({{"PIL", "pillow_heif", "torchvision", "transformers", "sacremoses", "pyarrow"}} & set(sys.modules))
"""
    translation, imported = check_output([sys.executable, "-c", program], text=True).splitlines()
    assert translation.startswith("Da ist ein") and imported == "set()"


def test_a_stored_model_masks_as_it_did_in_training(small):
    for file in small.parent.glob("*.tsv"):
        file.write_text(file.read_text().replace(" is a ", "穿红色的"))
    model = Path(run_inline(small, "data.source=zh", "data.mask.words=红色")["runs"][0]["model"])
    hidden, masked = mmtlab.load(model).n_best(["穿红色的", "穿[mask]的"], n=1)
    assert hidden == masked
    card = json.loads((model / "model.json").read_text())
    del card["without_images"]
    (model / "model.json").write_text(json.dumps(card | {"format": 1}))
    shown, masked = mmtlab.load(model).n_best(["穿红色的", "穿[mask]的"], n=1)
    assert shown != masked


def test_a_tokenised_model_prepares_raw_text_itself(small):
    for file in small.parent.glob("*.tsv"):
        file.write_text(file.read_text().lower().replace(".\t", " .\t"))
    translator = mmtlab.load(run_inline(small, "data.text=tokenized", "train.max_updates=600")["runs"][0]["model"])
    (tokenized,) = translator.translate(["there is a big red bat on the left ."], tokenized=True)
    assert tokenized.endswith(" .") and translator.translate([SENTENCE]) == [tokenized.replace(" .", ".")]
    composed, decomposed = (translator.n_best([unicodedata.normalize(form, "a café")]) for form in ("NFC", "NFD"))
    assert composed == decomposed


def test_the_docs_own_method_runs_and_its_code_needs_trust(toy, tmp_path):
    example = ROOT / "docs/examples/film.py"
    assert len(example.read_text().splitlines()) < 40
    shutil.copy(example, tmp_path)
    (tmp_path / "job.yaml").write_text(
        f"base: {toy}\nmethod: film\nvariants:\n  film: {{preset: gated, fusion: {{module: 'film:Film', hidden: 48}}}}"
    )
    run = run_inline(tmp_path / "job.yaml", *with_clip(toy), *ONE_LONG_TRAINING)["runs"][0]
    assert run["scores"]["test"]["word_accuracy"] > 70
    (tmp_path / "film.py").unlink()
    with Path(run["model"], "fusion.py").open("a") as code:
        code.write(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    assert (
        "--trust-code" in cli("translate", run["model"], input=SENTENCE, status=2).stderr
        and not (tmp_path / "ran").exists()
    )
    (tmp_path / "images").write_text(rows_of(run)["real_images"][0])
    done = cli("translate", run["model"], "--trust-code", "--images", tmp_path / "images", input=SENTENCE)
    assert done.stdout.strip() and (tmp_path / "ran").exists()


def test_the_served_model_answers_a_sentence_and_an_image(trained, tmp_path):
    run, port = trained("gated"), free_port()
    rows, registered = (
        rows_of(run),
        cli_json("register", run["model"], "--name", "toy", "--workspace", tmp_path, cwd=tmp_path),
    )

    def ask(image: str) -> list[str]:
        body = json.dumps({"dataframe_records": [{"sentence": rows["sources"][0], "image": image}]}).encode()
        return json.load(
            urlopen(Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}))
        )["predictions"]

    command = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        registered["uri"],
        "--env-manager",
        "local",
        "--port",
        port,
    ]
    env = os.environ | {
        "MLFLOW_TRACKING_URI": registered["tracking_uri"],
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    with background(command, tmp_path / "log", f"http://127.0.0.1:{port}/ping", env=env, cwd=tmp_path):
        assert ask(base64.b64encode(Path(rows["real_images"][0]).read_bytes()).decode()) == rows["hypotheses"][:1]
        with pytest.raises(HTTPError, match="400"):
            ask(rows["real_images"][0])
