description: STARSHIP on the embedded Fashion-MNIST sample, teacher included. A few minutes on a laptop.
seed: 0
data: {source: sample, val_size: 200, shift: 0, flip: true}
threat: {norm: linf, eps: 0.1}
teacher: {recipe: teachers/quickstart_wrn}
student: {arch: resnet18, width: 0.125, stem_stride: 2}
method: {name: starship, label_share: 0.5, clean_pass: false}
attack: {name: pgd, steps: 2, step_size: 0.075}
train: {epochs: 5, batch_size: 64, optimizer: muon, lr: 0.1, weight_decay: 5e-3, warmup: 0.1, keep: last}
evaluate: {suite: screened, limit: 500}
natural_twin: true  # the demo's ordinary model
