"""Robust accuracy in dim light, and whether a model's levelling hides anything from the attacks.

python benchmarks/attacks_in_other_light.py RUN --limit 100

The last row adds a second attack, which treats each image's black and white as fixed.
"""

import argparse
from unittest import mock

import torch

import robustc
from robustc.attacks.light import in_light
from robustc.attacks.threat import threat_for
from robustc.data.batches import in_order
from robustc.evaluation.diagnostics import worst_found
from robustc.models.images import images_for
from robustc.models.model import from_classifier
from robustc.runs import open_run


def without_gradient(name):
    extreme = getattr(torch, name)
    return mock.patch.object(torch.Tensor, name, lambda x, *args, **keys: extreme(x.detach(), *args, **keys))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()
    manifest, cpu = open_run(options.run).manifest(), torch.device("cpu")
    model = from_classifier(robustc.load(options.run), None, cpu)
    threat, images = (
        threat_for(manifest.threat.norm, manifest.threat.eps),
        images_for(manifest, None, options.limit).scored,
    )

    def stands(x, labels):
        return (model.query(x).argmax(1) == labels) & (
            model.query(worst_found(model, threat, x, labels)).argmax(1) == labels
        )

    torch.manual_seed(0)
    rows = []
    for x, labels, _ in in_order(images, model.batch_size, cpu):
        found = [stands(each, labels) for each in (x, in_light(x, "half"), in_light(x, "quarter"))]
        with without_gradient("amin"), without_gradient("amax"):
            rows.append(torch.stack([*found, found[0] & stands(x, labels)], 1))
    print(f"| Light | Under PGD-10, of {len(images)} images |\n|---|---|")
    names = "As taken", "Half", "A quarter", "As taken, attacked both ways"
    for name, share in zip(names, torch.cat(rows).float().mean(0).tolist(), strict=True):
        print(f"| {name} | {share:.1%} |")


if __name__ == "__main__":
    main()
