# The meaning of each JSON key, for docs/json.md. The keys themselves come from the code.
# A key takes the longest entry that ends its path, and a path begins with its document's name.
# The keys inside one whose meaning begins with "As in" are not listed again.
documents:
  report: "`report.json`, and `evaluate --json`"
  export: "`export.json`, and `export --json`"
  predict: "`predict --json`, for each image"
  compare: "`compare --json` and `sweep --json`"
  frontier: "`frontier --json`"
  data: "`data --json`"
  dry run: "`distill --dry-run --json`"
  demo: The demo's API
  manifest: "`manifest.json`"
  engine: The JSON file beside an engine
  doctor: "`doctor --json`"
  weights: "`weights --json`, for each name"
  recipes list: "`recipes list --json`, for each recipe"
keys:
  about: Its network and size, in words
  accuracy: The share that is classified correctly
  after: The likeliest classes after the attack
  also_seen: Fingerprints of what its teachers and starting weights were trained on
  antialias: Whether resizing averages pixels first
  arch: The network
  assumed: How a model that robustc did not train was run, in sentences
  attack: The attack's name
  attack_details: One entry for each attack, in the order that they ran
  attack_details.accuracy: The accuracy after this attack and those before it
  attack_details.attacked: The images that it was tried on
  attack_details.description: What it does
  attack_details.name: Its name for `--attack`
  attacked_images: The images that were attacked, which may be fewer than `images`
  attacks: The accuracy after each attack, by name
  authors: Who trained the weights
  baseline: The figures of `--baseline`, or of the natural twin
  baseline.attack_details: As in `attack_details`
  beats_trivial_at: A smaller budget at which it beats guessing, if it does not at this one
  before: The likeliest classes before the attack
  before_resize: Whether the budget applied to the photo as stored
  best_epoch: The epoch that was kept
  bins: Images grouped by the model's confidence
  bins.confidence: Their mean confidence
  budget: In levels of 1/255; `null` for a patch or a corruption
  budget_curve: Accuracy against budget
  budget_curve.accuracy: One for each budget
  budget_curve.eps: The budgets
  built_with: The library that built an engine
  bytes: The size of the file, with OpenVINO's `.bin`
  cache: The cache folder
  cached: Whether its result is in the cache already
  calibration: How well confidence matches accuracy, under the keys `clean` and `attacked`
  channels: 1 for grey, 3 for colour
  checks: One entry for each optional part
  chosen: What each `auto` became, by recipe key
  chosen.reason: Why
  chosen.value: The value
  class: The class's name
  class_count: The number of classes
  class_counts: For each split, the images of each class
  classes: The class names, in the order of the model's outputs
  clean: Clean accuracy
  clean_interval: Its 95% interval
  clean_sd: The standard deviation of clean accuracy over the seeds
  code: Where the authors' code is
  command: A command that measures it again
  comparable: Whether all were measured on the same images, budget and attacks
  compare.runs: One entry for each model
  confidence: The model's probability for that class, from 0 to 1
  confusion: Under `clean` and `attacked`, lists of true class, predicted class and count
  copies: The groups of images that are copies of one another
  corrupted: The mean accuracy over the ten published corruptions and their severities
  corruptions: The accuracy for each corruption and severity
  cure: How to get it
  data: The images that were used
  data.duplicates: Images that are copies of an earlier one
  data.options: The column and group keys that were given
  definition: How timm builds an `hf:` network
  definition.options: Arguments for its constructor
  demo.label: The true class, if it was given
  description: What it is for
  detail: What was found
  device: The hardware
  diagnostics: The figures behind the report's tables and plots
  earlier_files: As in `files`, for those left from earlier exports
  ece: The expected calibration error, in points
  epochs: The number of epochs
  eps: The budget, on pixels from 0 to 1
  estimated_memory_bytes: The memory that training is expected to need
  estimated_seconds: The time that it is expected to take
  export.data: The fingerprint of the test images
  fastest: The file with the least latency among those that passed
  feature_variance_gap: How much an attack changes the spread of the last layer's input
  files: One entry for each file of this export
  files.path: The file's name
  files.test: As in the keys `data`, `eps`, `images`, `max_drop`, `norm`, `suite` and `trivial`. Only an earlier file has it.
  fine_tuned: Whether the INT8 weights were fine-tuned
  fingerprint: A hash of the images and their labels
  finished_at: When the run finished
  fit: How an image becomes a square
  float_layers: The layers of an INT8 file that were left in float
  folder: The export folder
  fooled: The images that it fooled
  format: The version of the stored format
  frontier.reason: Why that run is recommended, or why none is
  gradients: Where the attacks took their gradients from
  graph: The ONNX file that a teacher is
  groups: Runs that differ only in their seed, taken together
  groups.runs: Their names
  head_rows: The outputs that stand for the data's classes
  image_size: The side of the square that the model is given, in pixels
  images: The number of images
  images_per_second: In batches of `throughput_batch`
  input_size: The side that its first layer sees
  kind: "`tensorrt` or `tensorrt_rtx`"
  label: The class's name
  label_conflicts: Pictures that have two labels
  largest: The largest image
  largest_change: The most that any pixel moved, in levels
  latency_ms: The median time for one image
  latency_p95_ms: The time that one call in twenty exceeds
  levels: Whether the network first stretches each channel from black to white
  licence: The licence, if it is known
  light: "Clean accuracy in other light: `half`, `quarter`, `double`, `warm`, `cool` and `flat`"
  macs: The multiplications for one image
  manifest.model: The student's network and preprocessing
  manifest.teacher: The teacher's network and weights
  max_batch: The largest batch that it takes
  max_drop: The most points of accuracy that a file may lose
  max_logit_error: The largest difference from the student's logits, on sample images
  mean: Subtracted from pixels that run from 0 to 1
  measured_at: When it was measured
  median: The image of median area
  metadata: What an exported file says about itself
  method: The training method
  model: The model's path or name
  models: One entry for each model
  models.attacked: The attacked image, as a PNG data URI
  name: Its name
  no_better_under: The threats under which the model does no better than this one
  norm: "`linf` or `l2`"
  norm_eps: The epsilon of its LayerNorms
  not_measured: Why the file was not run
  onnx: The graph that it was built from
  ordinary: Whether it is an ordinary model, with next to no robustness
  origin: Where someone else's model came from
  original: The image as the models get it, as a PNG data URI
  originals: A fingerprint of the images as stored, whatever model reads them
  page: The HTML page that was written
  parameters: The number of weights
  passed: Whether it passed the gate and any `--min-clean` or `--min-robust`
  patch_size: The side of a ViT's patches
  path: Its path
  per_class: One entry for each class
  perturbation: The magnified change, as a PNG data URI
  plot: The plot's file
  pools_token_and_mean: Whether the head reads the class token beside the mean of the patches
  precision: "`fp32`, `fp16` or `int8`"
  problems: Why it failed
  published: The figures that others published, which robustc has not checked
  python: Python's version
  recipe: The recipe, with every default
  reference: The student's own figures, in PyTorch
  models.reference: The class that counts as right
  report.duplicates: Test images that are copies of what the model or its teachers learned from. They are not scored.
  report.verdict: How far the figures [can be trusted](evaluation.md#the-verdict)
  report.verdict.level: "`good`, `doubtful` or `poor`"
  report.verdict.reasons: The warnings that are about the measurement, and name no file
  report.patch_size: The patch's share of the image's area
  robust: Robust accuracy
  robust_by: The attack behind that figure
  robust_interval: Its 95% interval
  robust_sd: The standard deviation of robust accuracy over the seeds
  robustc: robustc's version
  role: What part it plays
  rules: The version of the rules by which the images are read and split
  recommended: The run to export; `null` if no student beats guessing under attack
  run: The run
  runs.attacks: The names of the attacks
  runs.threat: The threat, in words
  runs_on: The machines that can run an engine
  runtime: The program that ran it, and where
  seconds: The time that it took
  seconds_per_epoch: The mean time of an epoch
  seed: The seed of the attacks
  seeds: The runs' seeds
  self_check: Whether it is a weak attack that ran as a check on the others
  sha256: The file's hash
  sizes: Widths and heights
  smallest: The smallest image
  source: Where it is from
  split: "`test`, or `val` for held-out training images"
  split_seed: The seed that drew the splits
  splits: The images in each split
  stages: Each stage of the work, in order
  started_from: The hash of any pretrained weights
  status: How far the run has come
  std: Pixels are divided by this, after `mean` is subtracted
  stem_stride: How much the first layers shrink the image
  steps: The number of steps
  student: The model's size
  student_clean: The student's clean accuracy on the teacher's images
  students: One entry for each budget, the smallest first
  suite: The list of attacks
  target: The class that was aimed at
  target_reached: Whether the model now says the target; `null` if there is none, or the model was not attacked
  teacher: The teacher's figures
  teacher.attack_details: As in `attack_details`
  teacher.model: As in `model`
  teacher.weights: Its file
  test: The test split
  test_duplicates: Test images that are copies of training images
  test_fingerprint: A hash of the test images
  threat: The norm and budget that it was trained for
  throughput_batch: The batch size for `images_per_second`
  train: The training split
  training_marks: Hashes of a few training images, to notice them among test images
  training_seconds: The time that training took
  transfer_from: The model on which transfer attacks were made
  tries: Each INT8 file that was tried, in order
  trivial: The accuracy of always giving the commonest class
  unreadable: Files that cannot be read, and why
  usable: Whether it works here
  val: The held-out split
  val_size: The number of held-out images
  verdict: "`held`, `fooled`, or `wrong` before the attack"
  version: That library's version
  versions: Of robustc and its libraries
  warnings: Sentences that you should read
  was_attacked: False for a model that is already wrong, or already says the target
  weights.data: The data set that they were trained on
  weights_sha256: The hash of the weights
  white_level: The value of white, in images with over 8 bits
  width: Scales the network's channels
  without_duplicates: In older reports, whose headline counted those copies, the figures without them
