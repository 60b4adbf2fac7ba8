description: Make your own model robust. Give --set student.arch=ARCH, student.weights=FILE and data.source=FOLDER.
data: {source: YOUR_PHOTOS, balance: true, val_size: 32}
threat: {norm: linf, eps: 4/255}
student: {arch: resnet18, weights: timm}
method: {name: pgd_at}
attack: {name: pgd, steps: 2, warmup: 0.3}
train: {epochs: 4, epoch_steps: 65, batch_size: 16, optimizer: adamw, lr: auto, lr_scale: auto, weight_decay: 0.05,
        schedule: cosine, warmup: 0.1, clip_grad_norm: 1, keep: last}
evaluate: {suite: quick, limit: 100}
