"""The two metrics called METEOR: NLTK's, which ImCo reports, and Meteor 1.5, which Easy2Hard reports."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from mmtlab.errors import InputError, RunError

STEMMED = {"en", "de", "fr", "es", "ru", "da", "fi", "hu", "it", "nl", "no", "pt", "ro", "tr"}


def wordnet() -> Any:
    from nltk.corpus import wordnet

    try:
        wordnet.ensure_loaded()
    except LookupError:
        raise InputError("meteor_nltk needs WordNet. Run: python -m nltk.downloader wordnet omw-1.4") from None
    return wordnet


def nltk(hypotheses: list[str], references: list[str]) -> tuple[float, str]:
    from nltk import __version__
    from nltk.translate.meteor_score import single_meteor_score

    pairs, synonyms = zip(hypotheses, references, strict=True), wordnet()
    mean = fmean(single_meteor_score(ref.split(), hyp.split(), wordnet=synonyms) for hyp, ref in pairs)
    return 100 * mean, f"nltk:{__version__}|mean of sentences"


def jar_command(language: str) -> tuple[Path, list[str]]:
    """The jar and its options. Without the language's paraphrases it would be another metric, so that is refused."""
    path = Path(os.environ.get("MMTLAB_METEOR_JAR", ""))
    if not path.is_file() or not shutil.which("java"):
        raise InputError(
            "meteor_15 needs Java and Meteor 1.5 (https://www.cs.cmu.edu/~alavie/METEOR/). "
            "Unpack it and set MMTLAB_METEOR_JAR to its meteor-1.5.jar."
        )
    code = {"cs": "cz"}.get(language, language if language in STEMMED else "other")
    paraphrases = path.parent / f"data/paraphrase-{code}.gz"
    if code in ("en", "de", "fr", "es", "ru", "cz") and not paraphrases.is_file():
        raise InputError(f"meteor_15 needs {paraphrases}, which is in the full Meteor 1.5 release.")
    return path, ["-l", code, "-lower"]


def jar(hypotheses: list[str], references: list[str], language: str) -> tuple[float, str]:
    path, options = jar_command(language)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("hypotheses", "references")]
        for file, lines in zip(files, (hypotheses, references), strict=True):
            file.write_text("".join(" ".join(line.split()) + "\n" for line in lines), encoding="utf-8")
        command = ["java", "-Xmx2G", "-Duser.language=en", "-jar", str(path), *map(str, files), *options]
        done = subprocess.run(command, capture_output=True, text=True)
    if "Final score:" not in done.stdout:
        raise RunError(f"Meteor 1.5 failed: {(done.stderr or done.stdout)[-500:]}")
    return 100 * float(done.stdout.split("Final score:")[1].split()[0]), f"meteor:1.5|lang:{options[1]}|lower"
