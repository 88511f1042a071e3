"""Tiny models of the real classes, built from configs and saved as the real ones are."""

import string
from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from mmtlab.toy.corpus import all_scenes

LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PATCHES = {**LAYERS, "image_size": 32, "patch_size": 8}


def _diffusion_parts() -> dict:
    from diffusers import AutoencoderKL, EulerDiscreteScheduler

    pieces = [
        *string.ascii_lowercase,
        *(f"{c}</w>" for c in string.ascii_lowercase),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    tokenizer = hf.CLIPTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, merges=[], model_max_length=77)
    ids = {"bos_token_id": len(pieces) - 2, "eos_token_id": len(pieces) - 1}
    text = hf.CLIPTextConfig(**LAYERS | {"num_hidden_layers": 2}, vocab_size=len(pieces), projection_dim=16, **ids)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = AutoencoderKL(block_out_channels=[8, 8], norm_num_groups=4, latent_channels=4, **blocks)
    return {"tokenizer": tokenizer, "text": text, "vae": vae, "scheduler": EulerDiscreteScheduler(steps_offset=1)}


def _unet(context: int, time_ids: int = 0):
    from diffusers import UNet2DConditionModel

    extra = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 16 + 4 * time_ids,
    }
    return UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=context,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        **(extra if time_ids else {}),
    )


def sdxl(folder: Path, broken: bool = False) -> list[str]:
    """A base and a refiner. Returns the overrides that use them."""
    from diffusers import StableDiffusionXLImg2ImgPipeline, StableDiffusionXLPipeline

    torch.manual_seed(0)
    parts = _diffusion_parts()
    if broken:
        parts["vae"].decoder.conv_out.bias.data.fill_(torch.nan)
    common = {"vae": parts["vae"], "scheduler": parts["scheduler"], "tokenizer_2": parts["tokenizer"]}
    common |= {"text_encoder_2": hf.CLIPTextModelWithProjection(parts["text"]), "add_watermarker": False}
    first = {"text_encoder": hf.CLIPTextModel(parts["text"]), "tokenizer": parts["tokenizer"]}
    StableDiffusionXLPipeline(unet=_unet(32, 6), **first, **common).save_pretrained(folder / "base")
    refiner = StableDiffusionXLImg2ImgPipeline(
        unet=_unet(16, 5), **dict.fromkeys(first), requires_aesthetics_score=True, **common
    )
    refiner.save_pretrained(folder / "refiner")
    return [
        "imagine.generator=sdxl",
        f"imagine.model={folder}/base",
        f"imagine.refiner={folder}/refiner",
        "imagine.steps=4",
        "imagine.size=16",
    ]


def stable_diffusion(folder: Path) -> Path:
    from diffusers import StableDiffusionPipeline

    parts = _diffusion_parts()
    pipeline = StableDiffusionPipeline(
        parts["vae"],
        hf.CLIPTextModel(parts["text"]),
        parts["tokenizer"],
        _unet(16),
        parts["scheduler"],
        None,
        None,
        requires_safety_checker=False,
    )
    pipeline.save_pretrained(folder)
    return folder


def image_encoder(family: str, folder: Path) -> Path:
    torch.manual_seed(0)
    square, cropped = (
        {"size": {"height": 32, "width": 32}},
        {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}},
    )
    resnet = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    detr = {
        "d_model": 16,
        "num_queries": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 16,
        "decoder_ffn_dim": 16,
    }
    opt = {
        "model_type": "opt",
        "ffn_dim": 16,
        "word_embed_proj_dim": 16,
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    model, processor = {
        "vit": lambda: (hf.ViTForImageClassification(hf.ViTConfig(**PATCHES)), hf.ViTImageProcessor(**square)),
        "vit_mae": lambda: (
            hf.ViTMAEForPreTraining(hf.ViTMAEConfig(**PATCHES, decoder_num_hidden_layers=1)),
            hf.ViTImageProcessor(**square),
        ),
        "beit": lambda: (
            hf.BeitForImageClassification(hf.BeitConfig(**PATCHES)),
            hf.BeitImageProcessor(**square, do_center_crop=False),
        ),
        "dinov2": lambda: (hf.Dinov2Model(hf.Dinov2Config(**PATCHES)), hf.BitImageProcessor(**cropped)),
        "swin": lambda: (
            hf.SwinForImageClassification(
                hf.SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4)
            ),
            hf.ViTImageProcessor(**square),
        ),
        "resnet": lambda: (
            hf.ResNetForImageClassification(hf.ResNetConfig(**resnet)),
            hf.ConvNextImageProcessor(size={"shortest_edge": 32}),
        ),
        "detr": lambda: (
            hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=hf.ResNetConfig(**resnet), **detr)),
            hf.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64}),
        ),
        "blip": lambda: (
            hf.BlipForConditionalGeneration(
                hf.BlipConfig(text_config=LAYERS, vision_config=PATCHES | {"initializer_range": 0.1})
            ),
            hf.BlipImageProcessor(**square),
        ),
        "blip2": lambda: (
            hf.Blip2ForConditionalGeneration(
                hf.Blip2Config(
                    vision_config=PATCHES | {"initializer_range": 0.1}, qformer_config=LAYERS, text_config=opt
                )
            ),
            hf.BlipImageProcessor(**square),
        ),
    }[family]()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _toy_tokenizer():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=450, special_tokens=["<s>", "<pad>", "</s>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    bpe.train_from_iterator([text for scene in all_scenes() for text in (scene.english, scene.german)], trainer)
    bpe.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>", pad_token="<pad>", eos_token="</s>")


def image_text_model(family: str, folder: Path) -> Path:
    torch.manual_seed(0)
    text = {**LAYERS, "vocab_size": 500, "max_position_embeddings": 16, "bos_token_id": 0, "eos_token_id": 2}
    if family == "clip":
        model = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=PATCHES, projection_dim=8))
        processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    elif family == "siglip":
        model = hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=PATCHES))
        processor = hf.SiglipImageProcessor(size={"height": 32, "width": 32})
    else:
        vision = {**LAYERS, "patch_size": 8, "num_patches": 16}
        model = hf.Siglip2Model(hf.Siglip2Config(text_config=text, vision_config=vision))
        processor = hf.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
    tokenizer = _toy_tokenizer()
    if family == "siglip2":  # its tokenizer class builds its own pipeline
        spellings = ["<pad>", "<bos>", "<eos>", "<unk>", "<mask>", "▁", *string.ascii_letters, "."]
        tokenizer = hf.Siglip2Tokenizer(vocab={spelling: index for index, spelling in enumerate(spellings)}, merges=[])
    tokenizer.model_max_length = 16
    for part in (model, processor, tokenizer):
        part.save_pretrained(folder)
    return folder


def language_model(family: str, folder: Path) -> Path:
    torch.manual_seed(0)
    tokenizer = _toy_tokenizer()
    if family == "mbart":  # with its own tokenizer class, which adds a language code
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, "."]
        tokenizer = hf.MBart50Tokenizer(vocab=[(piece, -1.0) for piece in pieces])
    decoder = {**LAYERS, "hidden_size": 24, "num_key_value_heads": 1, "vocab_size": 500, "tie_word_embeddings": True}
    bart = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    model = {
        "mbart": lambda: hf.MBartForConditionalGeneration(hf.MBartConfig(vocab_size=500, **bart)),
        "mt5": lambda: hf.MT5ForConditionalGeneration(
            hf.MT5Config(vocab_size=500, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
        ),
        "qwen2": lambda: hf.Qwen2ForCausalLM(hf.Qwen2Config(**decoder)),
        "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**decoder)),
    }[family]()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
