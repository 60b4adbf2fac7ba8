description: A pretrained ViT teaches a robust MobileNetV2 on your photos. Give --set data.source=FOLDER.
data: {source: YOUR_PHOTOS, image_size: 224, balance: true, val_size: 100, unlabelled_share: null,
       mixup: auto, turn: auto}
threat: {norm: linf, eps: 4/255}
teacher: {arch: timm/vit_small_patch16_224.augreg_in21k_ft_in1k, ask: once, views: 1500}
student: {arch: mobilenetv2, weights: auto, input_size: auto}
method: {name: starship, label_share: 0.5, clean_pass: false, head_reaches_backbone: true, head_weight: 3}
attack: {name: pgd, steps: 2, warmup: 0.3}
train: {epochs: auto, epoch_steps: 250, batch_size: 32, input_size: auto, optimizer: adamw, lr: auto, lr_scale: auto,
        weight_decay: 0.05, schedule: cosine, warmup: 0.1, clip_grad_norm: 1, anchor: 0.3, awp: 0.004, keep: last}
evaluate: {suite: quick, limit: 200}
without_teacher: {method: {name: pgd_at}}
