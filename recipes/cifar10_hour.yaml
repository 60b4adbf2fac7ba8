description: Our most robust CIFAR-10 student at 8/255 on a CPU, with no teacher. An hour and a half on one core.
data: {source: cifar10, val_size: 500, shift: 0.0625}  # a longer shift slows so short a run
threat: {norm: linf, eps: 8/255}
student: {arch: wrn-16-2-swish, stem_stride: 2}
method: {name: pgd_at}
attack: {name: n_fgsm, warmup: 0.15}
train: {epochs: 28, batch_size: 128, optimizer: muon, lr: 0.06, weight_decay: 2e-3, warmup: 0.1}
evaluate: {suite: screened, limit: 1000}
