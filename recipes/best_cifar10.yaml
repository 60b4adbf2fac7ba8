description: GACD with averaged weights, from a WRN-28-10 to a ResNet-18. Not yet run at this scale. For a GPU.
extends: papers/starship
method: {name: gacd}
train: {average: ema}
