# Run `conda env create` in this folder. The dependencies are listed in pyproject.toml.
name: bayes-neuron
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pip
  - pip:
      - -e .[test]
