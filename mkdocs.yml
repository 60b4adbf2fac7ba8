site_name: robustc
site_description: Small image classifiers that are hard to fool
site_dir: build/site
strict: true
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Start:
      - index.md
      - ideas.md
      - platforms.md
  - Do the job:
      - photos.md
      - own-model.md
      - report.md
      - light.md
      - not-sure.md
      - threats.md
      - demo.md
      - export.md
  - Go further:
      - data.md
      - teachers.md
      - training.md
      - methods.md
      - comparison.md
      - speed.md
      - offline.md
  - Reference:
      - evaluation.md
      - models.md
      - weights.md
      - recipes.md
      - python.md
      - json.md
