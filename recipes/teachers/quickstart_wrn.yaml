description: The quickstart's teacher, a WRN-10-2 trained against a single-step attack.
extends: teachers/quickstart
data: {val_size: 200}
student: {arch: wrn-10-2, width: 1}
attack: {steps: 1, step_size: null}
train: {epochs: 3, optimizer: muon, weight_decay: 5e-3, warmup: 0.1, keep: last}
