"""The names that readers see."""

METRICS = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "ter": "TER",
    "meteor_nltk": "METEOR",
    "meteor_15": "Meteor 1.5",
    "comet": "COMET",
    "word_accuracy": "Word acc.",
    "contrastive_accuracy": "Contrastive acc.",
}
LOWER_IS_BETTER = ("ter",)
CONTROLS = {"text_only": "text-only control", "permuted": "permuted control"}
SHUFFLES = {"shuffled": "shuffled images", "shuffled_both": "both images shuffled"}
METHODS = {
    "transformer": "Transformer",
    "rdrop": "R-Drop",
    "gated": "Gated Fusion",
    "selective": "Selective Attention",
    "doubly_attentive": "Doubly-Attentive Decoder",
    "mm_self_attention": "Multimodal Self-Attention",
    "sammt": "SAMMT",
    "easy2hard": "Easy2Hard",
    "imco": "ImCo",
    "imco_pretrained": "ImCo (pretrained)",
}
SPLITS = {"valid": "Validation", "mscoco": "MSCOCO", "commute": "CoMMuTE"}


def system_label(name: str) -> str:
    """A preset or its control as papers name it. Any other name stays."""
    method, _, kind = name.rpartition(".")
    if kind in CONTROLS and method:
        return f"{METHODS.get(method, method)}, {CONTROLS[kind]}"
    return METHODS.get(name, name)


def split_label(split: str) -> str:
    return SPLITS.get(split, split[:1].upper() + split[1:])
