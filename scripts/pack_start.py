"""Makes the MobileNetV2 start that robustc ships from a `pretrain` run: half precision, and no head.

python scripts/pack_start.py runs/pretrain/student.safetensors
"""

import json
import sys

from safetensors import safe_open
from safetensors.torch import save_file

from robustc.networks.hub import OWN_START
from robustc.networks.pretrained import CARD_KEY

with safe_open(sys.argv[1], "pt") as file:
    card = json.loads(file.metadata()[CARD_KEY]) | {"classes": []}
    tensors = {name: file.get_tensor(name) for name in file.keys() if ".classifier." not in name}  # noqa: SIM118
# BatchNorm's variances could overflow.
halved = {name: tensor.half() if tensor.dim() > 1 else tensor for name, tensor in tensors.items()}
save_file(halved, OWN_START, {CARD_KEY: json.dumps(card)})
