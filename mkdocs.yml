site_name: mixwell
site_description: Mixup, CutMix, AugMix and their successors for PyTorch, and one command that compares them on your images.
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  images/make.sh
  make_settings.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warnings: false}
            docstring_section_style: list
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - which-method.md
  - Guide:
      - data.md
      - multi-label.md
      - splits.md
      - duplicates.md
      - images.md
      - models.md
      - training.md
      - cached-views.md
      - distillation.md
      - resuming.md
      - devices.md
      - evaluation.md
      - operating-points.md
      - heat-maps.md
      - shipping.md
      - notebooks.md
      - tracking.md
      - transforms.md
      - pipelines.md
      - loader.md
      - extending.md
      - moving-over.md
      - results.md
      - recipes.md
  - Methods:
      - methods/robust.md
      - methods/mixup.md
      - methods/cutout.md
      - methods/cutmix.md
      - methods/augmix.md
      - methods/augmax.md
      - methods/randaugment.md
      - methods/prime.md
      - methods/pixmix.md
      - methods/afa.md
      - methods/hybrid-augment.md
      - methods/maxup.md
      - methods/regmixup.md
      - methods/snapmix.md
      - methods/fmix.md
      - methods/manifold-mixup.md
  - Look up:
      - results.md
      - settings.md
      - reference.md
      - run-folder.md
      - speed.md
      - internals.md
