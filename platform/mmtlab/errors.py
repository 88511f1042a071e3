"""The failures that users see as one message, without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """The user's input is wrong. The message names the cause and the fix; the exit status is 2."""


class RunError(Exception):
    """Valid work failed, such as a loss that became NaN; the exit status is 1."""


class ResourceError(RunError):
    """The machine failed the work, by a full disk or too little memory, so it is worth trying again."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The nearest known word as a question, or else all of them."""
    choices = sorted(known)
    near = get_close_matches(word, choices, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(choices)}."


def redact(text: object) -> str:
    """The text without the user and password of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", str(text))
