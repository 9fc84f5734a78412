# conda env create -f environment.yml
# The dependencies are listed once, in pyproject.toml.
name: pooling-companion
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --editable .[test]
