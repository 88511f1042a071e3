"""A corpus of drawn scenes. Each English sentence has a noun with two senses, and only the picture tells which."""

import random
from itertools import product
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from mmtlab.files import atomic

SIZE = 64


class Sense(NamedTuple):
    word: str
    german: str
    feminine: bool
    caption: str  # unambiguous English, for the toy CLIP alone
    outline: str  # a polygon on a 10 x 10 grid, as xy digit pairs


SENSES = [
    Sense("bat", "Fledermaus", True, "flying mammal", "01 33 42 53 62 73 91 96 75 58 25 06"),
    Sense("bat", "Schläger", False, "baseball club", "09 08 55 70 90 92 66 19"),
    Sense("crane", "Kran", False, "building hoist", "10 90 95 85 82 42 49 19"),
    Sense("crane", "Kranich", False, "wading bird", "01 20 31 34 84 96 67 69 49 47 16 22"),
    Sense("bow", "Schleife", True, "ribbon knot", "01 54 91 98 55 08"),
    Sense("bow", "Bogen", False, "archery weapon", "30 61 83 86 68 39 38 56 53 31"),
    Sense("glass", "Becher", False, "drinking cup", "10 90 79 39"),
    Sense("glass", "Lupe", True, "magnifying lens", "20 50 62 64 98 89 55 25 03"),
]
AMBIGUOUS = sorted({sense.word for sense in SENSES})
COLORS = {"red": "rot", "blue": "blau", "green": "grün", "yellow": "gelb", "black": "schwarz"}
SIZES = {"small": ("klein", 3.0), "big": ("groß", 4.0)}
PLACES = {"on the left": ("links", 20), "in the middle": ("in der Mitte", 32), "on the right": ("rechts", 44)}
FRAMES = {"There is": "Da ist", "Here is": "Hier ist", "That is": "Das ist"}


class Scene(NamedTuple):
    sense: Sense
    color: str
    size: str
    place: str
    frame: str

    @property
    def english(self) -> str:
        return f"{self.frame} a {self.size} {self.color} {self.sense.word} {self.place}."

    @property
    def german(self) -> str:
        article, ending = ("eine", "e") if self.sense.feminine else ("ein", "er")
        adjectives = f"{SIZES[self.size][0]}{ending} {COLORS[self.color]}{ending}"
        return f"{FRAMES[self.frame]} {article} {adjectives} {self.sense.german} {PLACES[self.place][0]}."

    def draw(self, rng: random.Random) -> Image.Image:
        image = Image.new("RGB", (SIZE, SIZE), tuple(rng.randint(205, 235) for _ in "rgb"))
        unit = SIZES[self.size][1]
        x, y = PLACES[self.place][1] + rng.uniform(-2, 2), SIZE / 2 + rng.uniform(-3, 3)
        corners = [
            (x + (int(a) - 4.5) * unit, y + (int(b) - 4.5) * unit) for a, b in map(tuple, self.sense.outline.split())
        ]
        ImageDraw.Draw(image).polygon(corners, fill={"yellow": "goldenrod"}.get(self.color, self.color))
        return image


def all_scenes() -> list[Scene]:
    return [Scene(*parts) for parts in product(SENSES, COLORS, SIZES, PLACES, FRAMES)]


def write_toy_corpus(folder: Path) -> None:
    """Write train.tsv, valid.tsv, test.tsv and images/, unless they are there.

    The splits share no sentence. Every sentence comes with both its senses, so text alone gets half right.
    """
    if folder.exists():
        return
    rng, scenes = random.Random(0), all_scenes()
    sentences = sorted({scene.english for scene in scenes})
    rng.shuffle(sentences)
    splits = {"test": (sentences[:80], 1), "valid": (sentences[80:110], 1), "train": (sentences[110:], 4)}
    with atomic(folder) as partial:
        (partial / "images").mkdir(parents=True)
        for split, (chosen, copies) in splits.items():
            rows = [scene for scene in scenes if scene.english in chosen] * copies
            rng.shuffle(rows)
            lines = ["source\ttarget\timage"]
            for index, scene in enumerate(rows):
                scene.draw(rng).save(partial / f"images/{split}-{index}.png")
                lines.append(f"{scene.english}\t{scene.german}\t{split}-{index}.png")
            (partial / f"{split}.tsv").write_text("\n".join(lines) + "\n", encoding="utf-8")
