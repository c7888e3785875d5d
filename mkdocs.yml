site_name: minicnn
theme:
  name: readthedocs
  highlightjs: false  # it would load from the network
use_directory_urls: false
exclude_docs: "*.py"
extra_css: [style.css]
hooks: [docs/hooks.py]
markdown_extensions:
  - md_in_html
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_source: false, heading_level: 3}
nav:
  - Getting started: index.md
  - The mathematics:
      - math/chain-rule.md
      - math/reverse-mode.md
      - math/glu-convolution.md
      - math/causal-padding.md
      - math/attention.md
      - math/variance.md
      - math/tree-routing.md
      - math/gradient-checks.md
      - math/forward-mode.md
      - math/differences.md
      - math/symbols.md
  - Using it:
      - checks.md
      - trees.md
      - bert.md
      - training.md
      - commands.md
      - model-folder.md
      - backends.md
      - api.md
  - The project:
      - results.md
      - benchmarks.md
      - architecture.md
      - contributing.md
