site_name: robustc
site_description: Small image classifiers that are hard to fool
site_dir: build/site
strict: true
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Start: [index.md, ideas.md]
  - Guides: [photos.md, own-model.md, export.md, not-sure.md, report.md, demo.md]
  - results.md
  - In depth: [data.md, light.md, threats.md, teachers.md, training.md, methods.md, evaluation.md, platforms.md]
  - Reference: [recipes.md, models.md, weights.md, python.md, json.md]
