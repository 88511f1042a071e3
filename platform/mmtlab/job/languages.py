"""The one place that turns a language code, in any usual spelling, into a language."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from mmtlab.errors import InputError

# ISO 15924 codes of scripts.
CHINESE = ("Hani", "Hans", "Hant")
JAPANESE = ("Jpan", "Hrkt", "Hira", "Kana")
KOREAN = ("Kore", "Hang")
OTHER_UNSPACED = ("Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Yiii", "Lana", "Tale", "Talu", "Tavt", "Bali", "Java")

ANY_REGION = "XX"  # as mBART writes `fr_XX`
KEPT_AS_WRITTEN = re.compile(r"src|[a-z]{2}([-_][A-Za-z]+)?")  # `src` is a file suffix, seldom Sardinian


class Language(NamedTuple):
    code: str  # the language alone, as file suffixes and tools name it: `pt` for `pt-BR`
    script: str
    tag: str  # with the script and region, where they say more than the language does
    registered: bool

    @property
    def spaced(self) -> bool:
        """Whether spaces part its words."""
        return self.script not in (*CHINESE, *JAPANESE, *OTHER_UNSPACED)


@cache
def language_of(spelling: str) -> Language:
    """Any well-formed code has a language, so that a stored model opens whatever its job called one."""
    import langcodes

    try:
        given = langcodes.Language.get(spelling.strip()).prefer_macrolanguage()
    except ValueError:
        raise InputError(_not_a_code(spelling) + ".") from None
    code = given.language or "und"
    if not langcodes.tag_is_valid(code):  # a country's code is often taken for its language's: jp, cn, cz
        spoken = langcodes.Language.make(territory=code.upper()).maximize().language
        code = spoken if spoken and spoken != "en" else code
    region = None if given.territory == ANY_REGION else given.territory
    usual_script = langcodes.Language.make(code, territory=region).maximize().script or "Latn"
    script = given.script or usual_script
    is_usual = script == usual_script or {script, usual_script} <= set(KOREAN)
    tag = "-".join(filter(None, [code, None if is_usual else script, region]))
    return Language(code, script, tag, langcodes.tag_is_valid(tag))


def canonical(spelling: str) -> str:
    """The code that settings, run ids and file names hold. Raises ValueError for a code of no language."""
    try:
        language = language_of(spelling)
    except InputError:
        raise ValueError(_not_a_code(spelling)) from None
    if not language.registered:
        raise ValueError(_not_a_code(spelling))
    if KEPT_AS_WRITTEN.fullmatch(spelling) and not spelling.upper().endswith(ANY_REGION):
        return str(spelling)
    return language.tag


def nearest(spelling: str, codes: Iterable[str]) -> str | None:
    """The one of a model's codes that names this language, in its script if there is a choice."""
    wanted = language_of(spelling)
    same = []
    for code in sorted(codes):
        with suppress(InputError):  # some models have codes of their own making
            if (language := language_of(code)).code == wanted.code:
                same.append((language.script != wanted.script, language.tag != wanted.tag, code))
    return min(same)[-1] if same else None


def _not_a_code(spelling: str) -> str:
    return f"'{spelling[:40]}' is not a language code. Give one such as de, pt-BR or zho_Hant, or und if there is none"
