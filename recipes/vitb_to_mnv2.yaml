description: A pretrained ViT-B teaches MobileNetV2 by STARSHIP on CIFAR-10. With no GPU, a smaller job.
seed: 0
data: {source: cifar10}  # or a local copy: --set data.source=cifar10.npz
threat: {norm: linf, eps: 8/255}
teacher: {recipe: teachers/vitb_atprm}
student: {arch: mobilenetv2, width: 1.0}
method: {name: starship}
attack: {name: pgd, steps: 10}
# The supplement gives all of these but the epochs and the batch size.
train: {epochs: 100, batch_size: 128, lr: 0.1, momentum: 0.9, weight_decay: 5e-4, schedule: one_cycle}
evaluate: {suite: screened, limit: 1000}
# On a CPU that would take a month. There ViT-B is not hardened, sees each image once, and sees it at half its usual size.
without_gpu:
  data: {shift: 0.0625, mixup: auto}
  teacher: {arch: timm/vit_base_patch16_224.augreg2_in21k_ft_in1k, input_size: 112}
  student: {weights: timm, input_size: auto}
  method: {label_share: 0.5, clean_pass: false}
  attack: {name: n_fgsm, warmup: 0.15}
  train: {epochs: auto, max_steps: 4600, optimizer: muon, lr: 0.03, weight_decay: 2e-3, warmup: 0.1, keep: last}
