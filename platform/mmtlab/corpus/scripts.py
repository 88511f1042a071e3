"""What a word is in each script. A combining mark belongs to its letter, and some scripts have no spaces."""

from collections.abc import Sequence

import regex

from mmtlab.job.languages import OTHER_UNSPACED

_SCRIPTS = "".join(rf"\p{{scx={script}}}" for script in ("Hani", "Hira", "Kana", *OTHER_UNSPACED))

# Pieces of patterns, for `regex.V1`.
IN_WORD = r"[\p{L}\p{N}\p{M}_]"
UNSPACED = rf"[[{_SCRIPTS}]&&[\p{{L}}\p{{Nl}}]]"
CHARACTER = rf"(?:{UNSPACED}\p{{M}}*)"  # a letter of a script without spaces, with its marks
_IN_SPACED_WORD = rf"[{IN_WORD}--{UNSPACED}]"
_SPACED_WORD = rf"{_IN_SPACED_WORD}+(?:[\u200c\u200d]{_IN_SPACED_WORD}+)*"  # Persian and Sinhala words hold joiners

CHARACTERS = regex.compile(CHARACTER, regex.V1)
RUNS = regex.compile(f"{CHARACTER}+", regex.V1)
WORDS = regex.compile(f"{CHARACTER}|{_SPACED_WORD}", regex.V1)
MOSES_ESCAPE = regex.compile(r"&\w+;")
SPACE_IN_RUN = regex.compile(f"{CHARACTER} {CHARACTER}", regex.V1)
HAN = regex.compile(r"\p{Han}")


def words_of(sentence: str) -> list[str]:
    """Lower-cased words for matching. In a script without spaces, each character counts as one."""
    return WORDS.findall(MOSES_ESCAPE.sub(" ", sentence.lower()))


def is_segmented(sentence: str) -> bool:
    """Whether a word segmenter has put spaces into text of a script that has none, or only between phrases."""
    if not SPACE_IN_RUN.search(sentence):
        return False
    longest_mean_word = 3 if HAN.search(sentence) else 6
    return len(CHARACTERS.findall(sentence)) <= longest_mean_word * len(RUNS.findall(sentence))


def lacks_spaces(sentences: Sequence[str]) -> bool:
    """Whether most of the sentences would be taken for one or two long words. A sample decides."""
    sample = [sentence for sentence in sentences[:: len(sentences) // 200 + 1] if sentence]
    unspaced = [sentence for sentence in sample if 2 * sum(map(len, RUNS.findall(sentence))) > len(sentence)]
    return 2 * sum(not is_segmented(sentence) for sentence in unspaced) > len(sample)
