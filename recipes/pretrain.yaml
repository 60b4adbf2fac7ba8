description: A robust start from photos with no labels. Give --set data.unlabelled=FOLDER. For a GPU.
data: {source: teacher, image_size: 176, val_size: 256, flip: true, light: true, crop: 0.3, mixup: 0.5}
threat: {norm: linf, eps: 4/255}
teacher: {arch: timm/vit_small_patch16_224.augreg_in21k_ft_in1k, input_size: 176, adapt: none, ask: always}
student: {arch: mobilenetv2, weights: timm, input_size: 128}
method: {name: starship, clean_pass: false, head_reaches_backbone: true}
attack: {name: pgd, steps: 2, warmup: 0.05}
train: {epochs: 4, epoch_steps: 1550, batch_size: 256, optimizer: adamw, lr: 4e-3, weight_decay: 0.05, warmup: 0.05,
        anchor: 6, keep: last}
evaluate: {suite: none}
