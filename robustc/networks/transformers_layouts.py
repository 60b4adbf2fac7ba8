"""transformers' names for a network's tensors, turned into timm's.

No library does this: timm reads none of these layouts, and transformers ships no converters. Running transformers'
own classes would not do either, since stored runs hold timm's names, and AT-PRM works on timm's ViT.
"""

import torch

from robustc.networks.renaming import Tensors, renamed, without

_VIT = (
    (r"^(vit|deit|dinov2|dinov2_with_registers)\.", ""),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.distillation_token", "dist_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention", "attn"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.weights_out", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
    (r"^distillation_classifier", "head_dist"),
    (r"^(cls_)?classifier", "head"),
)
_TOWER = (
    (r"^vision_model\.", ""),
    (r"^embeddings\.class_embedding", "cls_token"),
    (r"^embeddings\.position_embedding\.weight", "pos_embed"),
    (r"^embeddings\.patch_embedding", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),  # so spelled
    (r"^post_layernorm", "norm"),
    (r"^encoder\.layers\.", "blocks."),
    (r"self_attn\.out_proj", "attn.proj"),
    (r"self_attn\.([qkv])_proj", lambda match: "attn." + {"q": "query", "k": "key", "v": "value"}[match[1]]),
    (r"layer_norm(\d)", r"norm\1"),
    (r"^head\.probe", "attn_pool.latent"),
    (r"^head\.attention\.out_proj", "attn_pool.proj"),
    (r"^head\.layernorm", "attn_pool.norm"),
    (r"^head\.", "attn_pool."),
    (r"^classifier", "head"),
)
_RESNET = (
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.", "layer.0."),
    (r"^encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^classifier\.1", "fc"),
)
_CONVNEXT = (
    (r"^convnext(v2)?\.", ""),
    (r"^embeddings\.patch_embeddings", "stem.0"),
    (r"^embeddings\.layernorm", "stem.1"),
    (r"^layernorm", "head.norm"),
    (r"^classifier", "head.fc"),
    (r"^encoder\.", ""),
    (r"downsampling_layer", "downsample"),
    (r"\.layers\.", ".blocks."),
    (r"dwconv", "conv_dw"),
    (r"layernorm", "norm"),
    (r"pwconv(\d)", r"mlp.fc\1"),
    (r"\.grn\.", ".mlp.grn."),
    (r"layer_scale_parameter", "gamma"),
)


def from_transformers(tensors: Tensors) -> Tensors:
    """Any other layout is returned as it is."""

    def has(ending: str) -> bool:
        return any(name.endswith(ending) for name in tensors)

    if has("embeddings.cls_token"):
        return _vit(tensors)
    if has("embeddings.patch_embedding.weight"):
        return _tower(tensors)
    if has("embedder.embedder.convolution.weight"):
        return renamed(tensors, _RESNET)
    if has("embeddings.patch_embeddings.weight"):
        return {name: each.flatten() if ".grn." in name else each for name, each in renamed(tensors, _CONVNEXT).items()}
    return tensors


def _vit(tensors: Tensors) -> Tensors:
    tensors = without(_fused(renamed(tensors, _VIT)), "pooler.", "mask_token", "decoder.")  # none is for classifying
    if "reg_token" in tensors:  # timm then keeps positions for the patches alone
        positions = tensors["pos_embed"]
        tensors |= {"cls_token": tensors["cls_token"] + positions[:, :1], "pos_embed": positions[:, 1:]}
    return tensors


def _tower(tensors: Tensors) -> Tensors:
    """The image half of CLIP or SigLIP."""
    tensors = without(_fused(renamed(tensors, _TOWER)), "text_", "visual_projection", "logit_", "embeddings.position_i")
    tensors["pos_embed"] = tensors["pos_embed"][None]
    if "cls_token" in tensors:
        tensors["cls_token"] = tensors["cls_token"][None, None]
    for part in ("weight", "bias"):
        if (packed := tensors.pop(f"attn_pool.attention.in_proj_{part}", None)) is not None:
            tensors[f"attn_pool.q.{part}"], tensors[f"attn_pool.kv.{part}"] = packed.tensor_split([len(packed) // 3])
    if "head.weight" in tensors:  # a classifier averages the patches, and skips the tower's own pooling
        return without(tensors, "norm." if "cls_token" in tensors else "attn_pool.")
    return tensors


def _fused(tensors: Tensors) -> Tensors:
    for query in [name for name in tensors if ".attn.query." in name]:
        parts = [query.replace("query", part) for part in ("query", "key", "value")]
        if all(part in tensors and tensors[part].shape == tensors[query].shape for part in parts):
            tensors[query.replace("query", "qkv")] = torch.cat([tensors.pop(part) for part in parts])
    return tensors
