"""Settings that say where a corpus is and how its source is masked."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from mmtlab.job.fields import Count, JobPath, JobPaths, Language, Name, Section, Words, listed
from mmtlab.job.languages import language_of

Layout = Literal["multi30k", "3am", "ambigcaps", "commute"]


class Mask(Section):
    keep_first: Count | None = None
    """Cut each source to its first k words; in a script without spaces, characters."""
    colors: bool = False
    """Hide English colour words."""
    people: bool = False
    """Hide English words for people."""
    words: Words = []
    """Hide these words."""
    words_file: JobPath | None = None
    """Hide the words in this file, one a line."""


def _numbers_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) else value


Column = Annotated[str, BeforeValidator(_numbers_as_text)]


class Columns(Section):
    """A table's columns, by name, by nested field (`translation.en`) or, with no header, by number from 1."""

    source: Column = "source"
    """The column of source sentences."""
    target: Annotated[list[Column], BeforeValidator(listed)] = ["target"]
    """The column of target sentences. A list gives several references; training learns from the first."""
    image: Column | None = None
    """The column of image names or embedded images. Default: `image`, where there is one."""

    @property
    def named(self) -> list[str]:
        return [self.source, *self.target, *([self.image] if self.image else [])]

    @property
    def numbered(self) -> bool:
        return self.source.isdecimal()

    @model_validator(mode="after")
    def _one_kind(self) -> "Columns":
        if not self.target or len(set(self.named)) < len(self.named):
            raise ValueError("give a different column for each of source, target and image")
        if any(name.isdecimal() != self.numbered for name in self.named):
            raise ValueError("give names for all of the columns, or numbers for all")
        if self.numbered and any(name.startswith("0") for name in self.named):
            raise ValueError("columns are numbered from 1")
        return self


class Split(Section):
    """One split: a table, parallel files, or the test set of another corpus."""

    table: JobPath | None = None
    """A TSV, CSV, Parquet or JSON Lines file, or a workbook. A bare path means this."""
    columns: Columns | None = None
    """This table's columns, in place of `data.columns`."""
    sheet: str | None = None
    """The workbook's sheet, if several hold rows."""
    source: JobPath | None = None
    """Source sentences, one a line."""
    target: JobPaths = []
    """Target sentences, one a line. A list of files gives each row several references."""
    image_list: JobPath | None = None
    """Image names, one a line."""
    corpus: Layout | None = None
    """Take the split from this corpus. With `split` alone, from the job's own."""
    root: JobPath | None = None
    """That corpus's folder."""
    split: str = "test"
    """Which of that corpus's splits."""
    images: JobPaths = []
    """Image folders for this split alone."""
    weight: Annotated[float, Field(gt=0, le=100)] = 1
    """For training: how often an epoch takes each row. A fraction takes another sample each epoch."""
    reverse: bool = False
    """For training: swap the source and the target."""
    mask: Mask | None = None
    """For a test set: hide these words too, which training saw."""

    @property
    def is_of_the_jobs_corpus(self) -> bool:
        return not (self.table or self.source or self.corpus)

    @model_validator(mode="after")
    def _one_kind(self) -> "Split":
        kinds = [bool(self.table), bool(self.source), bool(self.corpus and self.root)]
        names_a_split = self.is_of_the_jobs_corpus and "split" in self.model_fields_set and not self.target
        if sum(kinds) != 1 and not names_a_split:
            raise ValueError("give one of: a table; source and target files; corpus and root; a split of this corpus")
        return self


def _table_path(value: Any) -> Any:
    return value if value is None or isinstance(value, dict | Split) else {"table": value}


def _named_tests(value: Any) -> Any:
    return value if isinstance(value, dict) else {} if value is None else {"test": value}


SplitOrPath = Annotated[Split, BeforeValidator(_table_path)]


class Data(Section):
    corpus: Literal["table", "parallel", Layout]
    """A known corpus in its upstream layout, or your own tables or parallel files."""
    source: Language
    """Source language code, such as `en`, `pt-BR` or `zho_Hant`."""
    target: Language
    """Target language code."""
    root: JobPath | None = None
    """The folder of a known corpus."""
    images: JobPaths = []
    """One or more folders in which to look for each image."""
    train: Annotated[list[SplitOrPath], BeforeValidator(listed)] = []
    """Your training split, or a list of several. Rows that name no image train the text path."""
    valid: SplitOrPath | None = None
    """Your validation split."""
    test: Annotated[dict[Name, SplitOrPath], BeforeValidator(_named_tests), Field(default_factory=dict)]
    """Test sets by name, beside those of a known corpus."""
    columns: Columns = Columns()
    only_tests: Words | None = None
    """Use only these test sets; `[]` for none."""
    text: Literal["tokenized", "raw"] | None = None
    """Whether the text is lower-cased and Moses-tokenised. Default: tokenized for Multi30k, else raw."""
    tsv_quotes: Literal["text", "spreadsheet"] | None = None
    """Whether quotes around a table's cell are text. Asked for only where a file leaves it open."""
    missing_images: Literal["refuse", "drop"] = "refuse"
    """`drop` keeps only rows whose image exists, for text-only methods too."""
    missing_targets: Literal["drop", "translate"] = "drop"
    """`translate` gives a training row without a target the translation of `pretrained.model`."""
    max_words: Count = 250
    """Longer training pairs are left out."""
    mask: Mask = Mask()

    @property
    def tokenized(self) -> bool:
        return self.text == "tokenized" if self.text else self.corpus == "multi30k"

    @model_validator(mode="after")
    def _complete(self) -> "Data":
        own = self.corpus in ("table", "parallel")
        if own and not (self.train and self.valid):
            raise ValueError(f"corpus '{self.corpus}' needs data.train and data.valid")
        if not own and not self.root:
            raise ValueError(f"corpus '{self.corpus}' needs data.root, the folder that holds it")
        if self.corpus == "commute":
            raise ValueError("CoMMuTE has no training rows; name it under data.test")
        if any(len(split.target) > 1 for split in self.train):
            raise ValueError("data.train takes one target file; only validation and test sets have several references")
        if {"train", "valid"} & set(self.test):
            raise ValueError("a test set cannot be named 'train' or 'valid'")
        held_out = [*self.test.values(), *([self.valid] if self.valid else [])]
        masks = [self.mask, *(split.mask for split in held_out if split.mask)]
        if any(mask.colors or mask.people for mask in masks) and language_of(self.source).code != "en":
            raise ValueError("mask.colors and mask.people know English only; list your words in mask.words")
        if any(split.weight != 1 or split.reverse for split in held_out):
            raise ValueError("only a training split can have a weight or be reversed")
        if any(split.mask for split in (*self.train, self.valid) if split):
            raise ValueError("only a test set can have a mask of its own; data.mask serves all splits")
        used = [split for name, split in self.test.items() if self.only_tests is None or name in self.only_tests]
        if own and any(split and split.is_of_the_jobs_corpus for split in (*self.train, self.valid, *used)):
            raise ValueError("a split that gives only `split` needs a known corpus under data.corpus")
        need_targets = [*held_out, *(self.train if self.missing_targets == "drop" else [])]
        if any(split.source and not split.target for split in need_targets):
            raise ValueError("a split with a source file needs a target file too")
        return self
