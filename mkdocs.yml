# Build with `uv run --group docs mkdocs build`, and open site/index.html.
site_name: bdl_pymc
copyright: Copyright 2026 The bdl_pymc contributors

# Paths start at the top of the repository. A page that is missing here fails the build.
nav:
  - Home: README.md
  - The belief net's loop:
      - docs/loop.md
      - docs/nets.md
      - docs/pymc.md
      - docs/checking.md
      - docs/policies.md
      - docs/protocols.md
      - docs/paper.md
      - docs/formats.md
  - A study from a spreadsheet:
      - docs/guide.md
      - docs/questions.md
      - docs/grant.md
      - docs/tables.md
      - docs/imperfect.md
  - The graph:
      - docs/unknown-graph.md
      - docs/structure.md
  - To look up:
      - notebooks/README.md
      - docs/reference.md
      - docs/api.md
      - docs/glossary.md
      - docs/limits.md
      - docs/methods.md
      - docs/benchmarks.md
      - models/README.md
      - CHANGELOG.md
      - docs/architecture.md
      - CONTRIBUTING.md

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [.ci/site_pages.py]
watch: [README.md, bdl_pymc]
use_directory_urls: false # so that the site can be read from disk

theme:
  name: readthedocs
  highlightjs: false # so that readers' browsers fetch nothing from elsewhere

extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
