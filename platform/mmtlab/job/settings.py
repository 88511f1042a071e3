"""One training's settings. The defaults are Transformer-Tiny with the standard Multi30k recipe."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PrivateAttr, model_validator

from mmtlab.job.data import Data
from mmtlab.job.fields import Count, JobPath, ModelName, ModuleName, Name, Section, Share, Weight, Words, listed
from mmtlab.job.languages import language_of

CLIP = "open_clip:ViT-L-14-quickgelu/openai"
Metric = Literal["bleu", "chrf", "ter", "meteor_nltk", "meteor_15", "comet"]
Positive = Annotated[float, Field(gt=0)]


class Subwords(Section):
    merges: Count = 10_000
    """BPE merges."""
    joint: bool = True
    """One vocabulary and one embedding for both languages."""


class Model(Section):
    width: Count = 128
    """Width of embeddings and states."""
    ffn: Count = 256
    """Width of the feed-forward layers."""
    ffn_init: Literal["kaiming", "xavier"] = "kaiming"
    """How they start. `kaiming` is fairseq's; `xavier` is larger, and slows a deep post-norm model's first updates."""
    heads: Count = 4
    """Attention heads."""
    encoder_layers: Count = 4
    """Encoder layers."""
    decoder_layers: Count = 4
    """Decoder layers."""
    dropout: Share = 0.3
    """Dropout on embeddings, residual branches and projected image features."""
    token_dropout: Share = 0
    """The share of source and target tokens whose whole embedding is dropped in training."""
    feature_dropout: Share = 0
    """Dropout on the channels of the image encoder's features, against learning a small corpus's images by heart."""
    pre_norm: bool = False
    """Normalise before each block, not after it."""

    @model_validator(mode="after")
    def _heads_fit(self) -> "Model":
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width {self.width} must be even and a multiple of heads ({self.heads})")
        return self


class Pretrained(Section):
    model: ModelName | None = None
    """A whole translator: a transformers encoder-decoder, such as T5, Marian, mBART-50, M2M100 or NLLB."""
    encoder: ModelName | None = None
    """Or, with `decoder`: a transformers encoder, or an encoder-decoder whose encoder is taken."""
    decoder: ModelName | None = None
    """A transformers decoder-only model."""
    revision: str | None = None
    """The hub revision of `model`. Default: the newest."""
    lora_rank: Annotated[int, Field(ge=0)] = 0
    """Train low-rank adapters (LoRA) of this rank in place of the published weights."""
    frozen: bool = False
    """Train none of the published weights, with or without adapters."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory."""
    source_code: str | None = None
    """The model's code for the source language, such as `eng_Latn`. Default: found from data.source."""
    target_code: str | None = None
    """Likewise for the target language."""
    prefix: str | None = None
    """Text or a tag before each source. Default: T5's task, or the target's tag where the model has tags."""

    @property
    def parts(self) -> dict[str, str]:
        """The models that it names, by their keys."""
        return self.model_dump(include={"model", "encoder", "decoder"}, exclude_none=True)

    @property
    def keeps_base(self) -> bool:
        """Whether the published weights stay as they are."""
        return self.frozen or self.lora_rank > 0

    @model_validator(mode="after")
    def _one_kind(self) -> "Pretrained":
        if set(self.parts) not in ({"model"}, {"encoder", "decoder"}):
            raise ValueError("give either model, or both encoder and decoder")
        if not self.model and (self.revision or self.source_code or self.target_code or self.prefix):
            raise ValueError("revision, source_code, target_code and prefix need `model`")
        return self


class Fusion(Section):
    """The module's own settings stand beside `module`, and its class checks them."""

    model_config = ConfigDict(extra="allow")
    module: ModuleName = "none"
    """A built-in fusion, `none`, or your own `module:Class`."""


class Loss(Section):
    """The weights of a method's own losses stand beside these, and its class names them."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Weight] = Field(init=False)
    label_smoothing: Share = 0.1
    """Label smoothing."""
    second_pass: Literal["none", "dropout", "text", "drawn"] = "none"
    """Run each batch again: with other dropout (R-Drop), without the image (ImCo), or with the drawn one (SAMMT)."""
    kl: Weight = 0
    """Weight of the KL between the passes: one-way for `text`, else symmetric."""
    ot: Weight = 0
    """Weight of optimal transport between the real and the drawn image."""
    itc: Weight = 0
    """Weight of the image-text contrastive loss."""
    ot_solver: Literal["sinkhorn", "relaxed"] = "sinkhorn"
    """Entropic transport, or each patch to its nearest neighbour."""
    ot_entropy: Annotated[float, Field(ge=0.03)] = 0.1
    """Sinkhorn's regularisation."""
    ot_spread: Weight = 1
    """Weight, within OT, of keeping unrelated images apart. At 0, OT can make all images alike."""
    itc_temperature: Positive = 0.07
    """ITC's τ."""

    def weight(self, name: str) -> float:
        """Of a loss that a method returns; 0 for a value that is only logged."""
        return self.__dict__.get(name) or (self.model_extra or {}).get(name, 0)


class Vision(Section):
    encoder: ModelName = CLIP
    """`open_clip:MODEL/WEIGHTS`, a transformers model's name, or a folder with either."""
    pooled: bool | Literal["mean"] = False
    """One vector an image, in place of its patches: with `true` the model's own embedding, if it has one."""
    grid: Count | None = None
    """Average the patches over a square grid of this side, for a smaller store and a faster step."""
    images: Literal["real", "drawn", "both", "none"] = "real"
    """Which images the model sees. With `none`, only the parts of a method that read no image are left."""
    features: dict[str, JobPath] = {}
    """Ready .npy or .pth features for each split, in place of an encoder."""
    permuted: bool = False
    """Train on wrongly paired images. The `permuted` control sets this."""
    random_weights: bool = False
    """Leave the encoder untrained. Results say so."""
    batch: Count = 32
    """Images in one forward pass."""


class Train(Section):
    tokens_per_update: Count = 8192
    """Tokens in one update, padding included, whatever the number of workers."""
    batch_tokens: Count = 4096
    """The most tokens in one micro-batch. Workers share out an update's micro-batches."""
    batch_sentences: Count | None = None
    """The most sentences in one micro-batch."""
    init_from: ModelName | None = None
    """Start from this model's weights, shape and vocabulary: a folder, or a run's name."""
    max_updates: Annotated[int, Field(ge=0)] = 8000
    """Stop after this many updates. With 0, a pre-trained or `init_from` model is only evaluated."""
    max_epochs: Count | None = None
    """Stop after this many epochs."""
    optimizer: Literal["adam", "muon"] = "adam"
    """`muon` moves the matrices of linear layers by Muon, and the rest by Adam. It suits short trainings."""
    lr: Positive = 0.005
    """Peak learning rate."""
    warmup: Weight = 2000
    """Warm-up updates, or a share of all updates if under 1."""
    schedule: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    """Decay after warm-up."""
    weight_decay: Weight = 0
    """Decoupled weight decay."""
    subword_dropout: Share = 0
    """The chance that a training subword is split into the two that it was merged from, and so on for those."""
    clip_norm: Weight = 0
    """Clip the gradient to this norm; 0 for none."""
    patience: Count | None = 10
    """Stop after this many validations without a lower NLL."""
    validate_every: Count | None = None
    """Updates between validations; the default is one epoch."""
    average: Count = 10
    """Average the last N validated checkpoints, unless the best one alone has a lower NLL."""
    ema: Share = 0
    """Validate and keep an exponential average of the weights with this decay."""
    precision: Literal["fp32", "bf16"] | None = None
    """Default: bf16 where the GPU or the processor has it natively, else fp32."""
    workers: Count = 1
    """Data-parallel workers."""
    gpus: Annotated[float, Field(ge=0, le=1)] | None = None
    """GPUs for each worker: 0 (drawing and encoding too), 1 or a share. Default: 1 where the cluster can have a GPU."""
    cpus: Count | None = None
    """Cores for each worker, which trains parts of an update on them side by side. Default: a share of a node's."""
    cuda_graphs: bool = True
    """Replay each step as a CUDA graph (from-scratch models on a GPU)."""
    compile: bool = False
    """Fuse the kernels of those graphs with torch.compile. It needs a C compiler, and delays the start."""
    checkpoint_seconds: Weight = 20
    """Time between checkpoints."""

    def warmup_updates(self, total: int) -> float:
        return max(1.0, self.warmup * total if self.warmup < 1 else self.warmup)

    @property
    def can_go_on(self) -> bool:
        """Whether a longer training would begin with the same learning rates."""
        return self.schedule == "inverse_sqrt" and not 0 < self.warmup < 1


class Prompter(Section):
    """The text-only model whose translations are the prompts. No other setting of the job but its data shapes it."""

    subwords: Subwords = Subwords()
    """Its subwords, with the keys of the top-level section."""
    model: Model = Model()
    """Its shape, likewise."""
    train: Train = Train()
    """Its recipe, likewise."""


class Imagine(Section):
    generator: ModelName = "sdxl"
    """`sdxl`, `sd14`, `sd15`, `turbo`, `retrieval`, `folder`, or any diffusers text-to-image model."""
    model: ModelName | None = None
    """Replace the generator's weights."""
    refiner: ModelName | None = None
    """Replace the refiner's weights; `none` for no refiner."""
    steps: Count | None = None
    """Denoising steps; the default is the generator's."""
    size: Annotated[int, Field(gt=0, multiple_of=8)] | None = None
    """Image side in pixels; the default is the generator's."""
    guidance: Weight | None = None
    """Guidance scale; the default is the generator's."""
    split: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The share of the steps that the base model takes before the refiner."""
    seed: int = 0
    """Mixed with each prompt to give that prompt's seed."""
    folder: JobPath | None = None
    """For `folder`: images named `SPLIT/LINE.png` (or .jpg, ...), counting rows from 1."""
    retriever: ModelName | None = None
    """For `retrieval`: an image-text model, which finds the photograph nearest the prompt. Default: by captions."""
    prompts: Literal["source", "translation"] | None = None
    """Prompt with the source, or with a text-only model's translation (the default into English)."""
    prompter: Prompter = Prompter()
    batch: Count = 2
    """Images drawn at once."""
    compile: bool = False
    """Compile the UNets; it costs minutes at each start."""


class Gate(Section):
    kind: Literal["clip", "fixed"] = "clip"
    """Weigh the two images by CLIP similarity, or equally. `gate: fixed` is short for this."""
    gamma: Weight = 0.4
    """γ in ImCo's equation 7."""
    epsilon: float = 0.1
    """ε in ImCo's equation 7."""
    encoder: ModelName = CLIP
    """The image-text model, from open_clip or transformers, that scores the gate."""
    pooled: bool = True
    """Score with the image's embedding. The paper takes the mean over patches, which SigLIP never learns to match."""


class Evaluate(Section):
    beam: Annotated[int, Field(gt=0, le=100)] = 5
    """Beam size."""
    length_penalty: float = 1.0
    """Scores are divided by length to this power."""
    guidance: Annotated[float, Field(ge=0, le=100)] = 1.0
    """γ in log p_text + γ(log p_image − log p_text). Above 1 the image counts for more; 1 is the plain model."""
    metrics: Annotated[list[Metric], BeforeValidator(listed)] = ["bleu", "chrf"]
    """BLEU is always scored."""
    tokenizer: Literal["none", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab"] | None = None
    """BLEU's tokeniser. Default: the one for the target language and the text's form."""
    shuffles: Count = 1
    """Permutations of the images to score every multimodal run with."""
    probes: Annotated[list[Literal["no_image", "real_only", "drawn_only"]], BeforeValidator(listed)] = []
    """Further ways to translate; each applies to the methods that allow it."""
    words: Words = []
    """Source words whose translation to check, beside the masked ones."""


class Sweep(Section):
    trials: Count = 16
    """The budget."""
    search: Literal["optuna", "random", "grid"] = "optuna"
    """How to choose each trial's values."""
    metric: Literal["bleu", "nll"] = "bleu"
    """What to rank trials by, on validation data."""
    prune: bool = True
    """Stop weak one-worker trials with ASHA, after warm-up."""
    per_gpu: Count = 4
    """One-worker trials that share a GPU, unless train.gpus is set."""


class Tracking(Section):
    enabled: bool = True
    """Mirror runs to MLflow."""
    uri: str | None = Field(default=None, repr=False)
    """Default: MLFLOW_TRACKING_URI, or else mlflow.db in the workspace."""


class Cluster(Section):
    address: str | None = None
    """A Ray cluster to join. Default: RAY_ADDRESS, or else an embedded one."""


def _gate_kind(value: Any) -> Any:
    return {"kind": value} if isinstance(value, str) else value


class Job(Section):
    name: str = "mmtlab"
    """The MLflow experiment. Default: the job file's name."""
    method: Name = "transformer"
    """A preset, or a name under `variants`. A list runs each."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 1
    """A list runs each."""
    controls: Annotated[list[Literal["text_only", "permuted"]], BeforeValidator(listed)] = []
    """Matched controls to train beside each multimodal method."""
    data: Data
    subwords: Subwords = Subwords()
    model: Model = Model()
    pretrained: Pretrained | None = None
    fusion: Fusion = Fusion()
    loss: Loss = Loss()
    vision: Vision = Vision()
    imagine: Imagine = Imagine()
    gate: Annotated[Gate, BeforeValidator(_gate_kind)] = Gate()
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    sweep: Sweep = Sweep()
    tracking: Tracking = Tracking()
    cluster: Cluster = Cluster()
    _stated: frozenset[str] | None = PrivateAttr(None)

    @property
    def multimodal(self) -> bool:
        return self.fusion.module != "none" and self.vision.images != "none"

    @property
    def uses_real(self) -> bool:
        return self.multimodal and self.vision.images != "drawn"

    @property
    def uses_drawn(self) -> bool:
        return self.multimodal and self.vision.images != "real"

    @property
    def draws(self) -> bool:
        """Whether a diffusion model makes the drawn images."""
        return self.uses_drawn and self.imagine.generator not in ("retrieval", "folder")

    @property
    def retriever(self) -> str | None:
        """The image-text model that retrieves the drawn images, if one does."""
        return self.imagine.retriever if self.uses_drawn and self.imagine.generator == "retrieval" else None

    @property
    def uses_gate(self) -> bool:
        """Whether CLIP weighs the images. With a `drawn` second pass they are never mixed."""
        return self.uses_real and self.uses_drawn and self.gate.kind == "clip" and self.loss.second_pass != "drawn"

    @property
    def fixed_alpha(self) -> float:
        """The drawn image's weight where CLIP does not set it."""
        return 0.0 if self.loss.second_pass == "drawn" else 0.5

    @property
    def translates_prompts(self) -> bool:
        needs_english = self.uses_gate or self.draws or self.retriever
        default = "translation" if language_of(self.data.target).code == "en" and needs_english else "source"
        return self.uses_drawn and (self.imagine.prompts or default) == "translation"

    def states(self, key: str) -> bool:
        """Whether the user wrote this dotted key, so that no default may take its place."""
        return self._stated is None or key in self._stated

    def with_stated(self, keys: frozenset[str] | None) -> "Job":
        """A copy in which the user wrote these keys; with None, one whose every value is final."""
        job = self.model_copy()
        job._stated = keys
        return job

    def changed(self, **sections: Any) -> "Job":
        """A copy with new values; a mapping changes only the keys that it names."""
        update = {
            key: getattr(self, key).model_copy(update=value) if isinstance(value, dict) else value
            for key, value in sections.items()
        }
        return self.model_copy(update=update)

    def stored(self) -> dict[str, Any]:
        """The settings as plain data, without the addresses that may hold a password."""
        return self.model_dump(mode="json", exclude={"tracking", "cluster"})

    @model_validator(mode="after")
    def _consistent(self) -> "Job":
        if self.multimodal and self.loss.second_pass == "drawn" and self.vision.images != "both":
            raise ValueError("loss.second_pass 'drawn' needs vision.images: both")
        if self.uses_drawn and self.vision.features:
            raise ValueError("vision.features holds real images only, and this method also draws; use vision.encoder")
        if self.uses_drawn and self.imagine.generator == "folder" and not self.imagine.folder:
            raise ValueError("imagine.generator 'folder' needs imagine.folder")
        if self.data.missing_targets == "translate" and not (self.pretrained and self.pretrained.model):
            raise ValueError("data.missing_targets 'translate' needs pretrained.model")
        if self.pretrained and (self.train.subword_dropout or self.model.token_dropout):
            raise ValueError("train.subword_dropout and model.token_dropout are for models trained from scratch")
        if not (self.train.max_updates or self.pretrained or self.train.init_from):
            raise ValueError("train.max_updates: 0 needs a model to start from, in pretrained or train.init_from")
        return self
