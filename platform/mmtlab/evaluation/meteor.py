"""The two metrics called METEOR: NLTK's, which ImCo reports, and Meteor 1.5, which Easy2Hard reports."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from mmtlab.errors import InputError, RunError
from mmtlab.job.languages import language_of

STEMMED = {"en", "de", "fr", "es", "ru", "da", "fi", "hu", "it", "nl", "no", "pt", "ro", "tr"}


class Scores(NamedTuple):
    corpus: float
    sentences: list[float]
    signature: str


def wordnet() -> Any:
    from nltk.corpus import wordnet

    try:
        wordnet.ensure_loaded()
    except LookupError:
        raise InputError("meteor_nltk needs WordNet. Run: python -m nltk.downloader wordnet omw-1.4") from None
    return wordnet


def nltk(hypotheses: Sequence[str], references: Sequence[tuple[str, ...]]) -> Scores:
    """Each sentence is scored against the reference that suits it best."""
    from nltk import __version__
    from nltk.translate.meteor_score import meteor_score

    synonyms = wordnet()
    sentences = [
        100 * meteor_score([line.split() for line in lines], hypothesis.split(), wordnet=synonyms)
        for hypothesis, lines in zip(hypotheses, references, strict=True)
    ]
    return Scores(fmean(sentences), sentences, f"nltk:{__version__}|mean of sentences")


def jar_command(language: str) -> tuple[Path, list[str]]:
    """The jar and its options. Without the language's paraphrases it would be another metric, so that is refused."""
    path = Path(os.environ.get("MMTLAB_METEOR_JAR", ""))
    if not path.is_file() or not shutil.which("java"):
        raise InputError(
            "meteor_15 needs Java and Meteor 1.5 (https://www.cs.cmu.edu/~alavie/METEOR/). "
            "Unpack it and set MMTLAB_METEOR_JAR to its meteor-1.5.jar."
        )
    language = language_of(language).code
    code = {"cs": "cz", "nb": "no"}.get(language, language if language in STEMMED else "other")
    paraphrases = path.parent / f"data/paraphrase-{code}.gz"
    if code in ("en", "de", "fr", "es", "ru", "cz") and not paraphrases.is_file():
        raise InputError(f"meteor_15 needs {paraphrases}, which is in the full Meteor 1.5 release.")
    return path, ["-l", code, "-lower"]


def jar(hypotheses: Sequence[str], references: Sequence[tuple[str, ...]], language: str) -> Scores:
    path, options = jar_command(language)
    # The jar wants as many references for every row. It takes the best, so a repeated one changes nothing.
    most = max(map(len, references))
    in_turn = [line for lines in references for line in (*lines, *[lines[0]] * (most - len(lines)))]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("hypotheses", "references")]
        for file, lines in zip(files, (hypotheses, in_turn), strict=True):
            file.write_text("".join(" ".join(line.split()) + "\n" for line in lines), encoding="utf-8")
        command = ["java", "-Xmx2G", "-Duser.language=en", "-jar", str(path), *map(str, files), *options]
        done = subprocess.run([*command, "-r", str(most)], capture_output=True, text=True)
    if "Final score:" not in done.stdout:
        raise RunError(f"Meteor 1.5 failed: {(done.stderr or done.stdout)[-500:]}")
    corpus = 100 * float(done.stdout.split("Final score:")[1].split()[0])
    sentences = [100 * float(line.split()[-1]) for line in done.stdout.splitlines() if line.startswith("Segment ")]
    return Scores(corpus, sentences, f"meteor:1.5|lang:{options[1]}|lower")
