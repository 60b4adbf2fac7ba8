"""Any timm classifier as a backbone."""

import math
import re
import sys
from contextlib import suppress
from typing import Any

import timm
import torch
from timm.layers import resample_abs_pos_embed, resample_patch_embed
from timm.models import VisionTransformer
from torch import Tensor, nn

from robustc.errors import InputError, near_match
from robustc.manifest import ModelSpec, TimmDefinition
from robustc.networks.classifier import Output

# With these, a repository's config could have timm open other files, or build something other than a classifier.
_REFUSED_OPTIONS = ("pretrained", "checkpoint", "cache_dir", "features_only", "device", "dtype")
_ENDS_IN_ITS_CLASSIFIER: dict[str, bool] = {}  # by definition, since finding out takes a pass


def timm_config(name: str) -> Any:
    """The size, mean and std that timm keeps with the model's name."""
    if not timm.is_model(name) or not re.fullmatch(r"[\w.-]+", name):  # a colon would name another source
        raise InputError(f"timm has no model '{name}'. {near_match(name, timm.list_models())}")
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        raise InputError(f"timm has no weights tagged '{name}'. Leave out the part after the dot.") from None


class TokenAndMean(nn.Module):
    def __init__(self, prefix: int) -> None:
        super().__init__()
        self.prefix = prefix

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[:, 0], tokens[:, self.prefix :].mean(1)], 1)


class TimmBackbone(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.definition = spec.definition or TimmDefinition(name=spec.arch.removeprefix("timm/"))
        name, options = self.definition.name, dict(self.definition.options)
        config = timm_config(name)
        if refused := [key for key in options if key.startswith(_REFUSED_OPTIONS)]:
            raise InputError(f"{spec.arch} sets '{refused[0][:40]}', which is no part of a network. Use timm/{name}.")
        options |= {"num_classes": spec.class_count, "in_chans": len(spec.mean)}
        if spec.patch_size:
            options["patch_size"] = spec.patch_size
        if "img_size" in options or (config.fixed_input_size and spec.input_size != config.input_size[-1]):
            options["img_size"] = spec.input_size
        if spec.patch_size and spec.input_size % spec.patch_size:
            raise ValueError(f"patches of {spec.patch_size} px do not tile it")
        self.model: Any = timm.create_model(name, **options)
        if self.definition.pools_token_and_mean:
            self.model.attn_pool, self.model.pool_include_prefix = TokenAndMean(self.model.num_prefix_tokens), True
            self.model.head = nn.Linear(2 * self.model.embed_dim, spec.class_count)
        for module in self.model.modules():
            if spec.norm_eps and isinstance(module, nn.LayerNorm):
                module.eps = spec.norm_eps
        if (key := self.definition.model_dump_json()) not in _ENDS_IN_ITS_CLASSIFIER:
            _ENDS_IN_ITS_CLASSIFIER[key] = _ends_in_its_classifier(self.model, spec)
        self._head_runs_once = _ENDS_IN_ITS_CLASSIFIER[key]

    def forward(self, x: Tensor) -> Output:
        maps = self.model.forward_features(x)
        features = self.model.forward_head(maps, pre_logits=True)
        logits = self.model.get_classifier()(features) if self._head_runs_once else self.model.forward_head(maps)
        return Output(features.flatten(1), logits.flatten(1))

    def heads(self) -> list[nn.Module]:
        head = self.model.get_classifier()
        return list(head) if isinstance(head, tuple) else [head]  # a distilled DeiT has two

    def stage_ends(self) -> list[nn.Module]:
        modules = dict(self.model.named_modules())
        names = [stage.get("module") for stage in getattr(self.model, "feature_info", ())]
        return [modules[name] for name in names if name in modules]

    def adapted(self, tensors: dict[str, Tensor], resample_patches: bool) -> dict[str, Tensor]:
        """Weights under today's timm names, with a ViT's embeddings resampled to this one's patches and size."""
        model = self.model
        if isinstance(model, VisionTransformer):
            return _resampled(model, tensors, resample_patches, self.definition.antialias)
        update = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
        wanted = model.state_dict()
        # A head differs in its first dimension alone, and an embedding for another size in a later one.
        fits = tensors.keys() == wanted.keys() and all(
            tensor.shape == wanted[name].shape or (tensor.shape[1:] == wanted[name].shape[1:] and "pos" not in name)
            for name, tensor in tensors.items()
        )
        if update and not fits:
            with suppress(KeyError, AttributeError, RuntimeError, IndexError, ValueError):  # reported as a misfit
                return update(dict(tensors), model)
        return tensors


@torch.no_grad()
def _ends_in_its_classifier(model: Any, spec: ModelSpec) -> bool:
    """Whether the logits are just the classifier's output on the features. A distilled DeiT's, for one, are not."""
    classifier, calls = model.get_classifier(), []
    if not isinstance(classifier, nn.Module):
        return False
    with torch.random.fork_rng(devices=[]):
        maps = model.eval().forward_features(torch.zeros(1, len(spec.mean), spec.input_size, spec.input_size))
        maps = torch.randn_like(maps) if isinstance(maps, Tensor) else maps
        for module in model.modules():  # dropout must show, and BatchNorm must not learn
            module.training = not hasattr(module, "running_mean")
        with torch.random.fork_rng(devices=[]):
            features = model.forward_head(maps, pre_logits=True)
        with classifier.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output))):
            logits = model.forward_head(maps)
    model.train()
    return len(calls) == 1 and torch.equal(calls[0][0], features) and torch.equal(calls[0][1].flatten(1), logits)


def _resampled(model: Any, tensors: dict[str, Tensor], resample_patches: bool, antialias: bool) -> dict[str, Tensor]:
    tensors = dict(tensors)
    if "dist_token" in tensors and getattr(model, "reg_token", None) is not None:
        tensors["reg_token"] = tensors.pop("dist_token")
    if (patches := tensors.get("patch_embed.proj.weight")) is not None and patches.dim() == 4 and resample_patches:
        tensors["patch_embed.proj.weight"] = resample_patch_embed(patches.float(), model.patch_embed.patch_size)
    if (positions := tensors.get("pos_embed")) is not None and positions.dim() == 3:
        prefix = 0 if model.no_embed_class else model.num_prefix_tokens
        places = max(positions.shape[1] - prefix, 1)
        if math.isqrt(places) ** 2 == places:
            grid = model.patch_embed.grid_size
            tensors["pos_embed"] = resample_abs_pos_embed(positions, grid, None, prefix, antialias=antialias)
    return tensors
