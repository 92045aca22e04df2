site_name: snodes
site_description: Sparse spatial data structures, compiled for CPUs and GPUs
strict: true
exclude_docs: "*.py"
hooks: [docs/front_page.py]
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, toc]
nav:
  - index.md
  - tutorial.md
  - coming-from-taichi.md
  - How to: [index-spaces.md, moving-domain.md, finding-a-nan.md, slow-kernel.md]
  - The language: [layouts.md, kernels.md, constants.md, small-types.md, bins.md, doubting-a-result.md]
  - Speed: [fast-loops.md, replay.md, profiling.md, choosing-a-layout.md, performance.md]
  - Tools: [sampling-and-solving.md, volumes.md, gradients.md]
  - In and out: [windows.md, checkpoints.md, numba.md, tensors.md]
  - Machines: [gpu.md, distributed.md]
  - Solvers: [physics.md, bodies.md, openings.md, validation.md]
  - Reference: [api.md, architecture.md, extending.md]
