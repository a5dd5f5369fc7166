# From the root of a clone: conda env create -f environment.yml
name: psrvote
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      # pyproject.toml names everything else.
      - torch==2.13.0
      - .
