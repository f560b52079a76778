# Upstream's fairseq, prebuilt. Then: conda activate fairseq-caps && pip install .
name: fairseq-caps
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - fairseq=0.12.3
  - pytorch>=2.6
  - pip
