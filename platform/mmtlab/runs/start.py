"""train.init_from: the model that a training starts from, and what the job takes over from it."""

from pathlib import Path

from mmtlab.errors import InputError
from mmtlab.job.load import pretrained_recipe
from mmtlab.job.settings import Job, Pretrained, Train
from mmtlab.model.card import Card, Start, model_in, read_card
from mmtlab.runs.names import find_models
from mmtlab.workspace import Workspace

SHAPE = {"width", "ffn", "heads", "encoder_layers", "decoder_layers", "pre_norm"}


def find_start(name: str, workspace: Workspace) -> Start:
    if Path(name).is_absolute() and not Path(name).is_dir():
        raise InputError(f"train.init_from: {name}: no such folder.")
    folder, *others = [model_in(Path(name))] if Path(name).is_absolute() else find_models(workspace, name)
    if others:
        seeds = 1 + len(others)
        raise InputError(f"train.init_from: '{name}' stands for {seeds} seeds. Name one, such as {folder.parent.name}.")
    return Start(folder, read_card(folder, trust_code=True))  # none of its code is run


def inherited(job: Job, card: Card) -> Job:
    """The job with that model's shape, backbone and form of text. One that states others is refused."""
    shape = {} if card.pretrained else card.model.model_dump(include=SHAPE)
    for key in shape.keys() & job.model.model_fields_set:
        if (stated := getattr(job.model, key)) != shape[key]:
            raise InputError(f"model.{key} is {stated}, but train.init_from has {shape[key]}. Leave it out.")
    form = "tokenized" if card.tokenized else "raw"
    if job.data.text not in (None, form):
        raise InputError(f"train.init_from reads and writes {form} text. Set data.text to {form}, or leave it out.")
    backbone = _backbone(job.pretrained, card)
    recipe = {}
    if backbone and not job.pretrained:  # the job was read without knowing that it needs this recipe
        given = pretrained_recipe(backbone.keeps_base)["train"]
        recipe = {key: value for key, value in Train(**given) if key in given and not job.states(f"train.{key}")}
    return job.changed(
        model=shape, subwords={"joint": card.joint}, data={"text": form}, pretrained=backbone, train=recipe
    )


def _backbone(stated: Pretrained | None, card: Card) -> Pretrained | None:
    own, names = card.pretrained, {part: base.name for part, base in card.bases.items()}
    if own and names and not stated:
        return own.model_copy(update=names)
    if _weights_of(stated) != _weights_of(own):
        has = f"lora_rank {own.lora_rank} and frozen {own.frozen}" if own else "no pre-trained backbone"
        raise InputError(f"`pretrained` must be that of train.init_from, whose model has {has}.")
    if stated and names and stated.parts != names:
        raise InputError(f"train.init_from was trained from {' and '.join(names.values())}. Leave `pretrained` out.")
    return stated


def _weights_of(settings: Pretrained | None) -> object:
    return settings and (set(settings.parts), settings.lora_rank, settings.keeps_base)
