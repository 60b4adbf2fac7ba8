description: What won in cifar10_hour, on a whole ResNet-18, with no teacher. Two minutes on an H100.
data: {source: cifar10}
threat: {norm: linf, eps: 8/255}
student: {arch: resnet18}
method: {name: pgd_at}
attack: {name: n_fgsm, warmup: 0.15}
train: {epochs: 30, batch_size: 128, optimizer: muon, lr: 0.06, weight_decay: 2e-3, warmup: 0.1}
evaluate: {suite: quick, limit: 1000}
