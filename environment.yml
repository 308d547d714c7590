# conda env create -f environment.yml && conda activate gnncal && gnncal run
name: gnncal
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu>=2.6
  - pytorch_geometric>=2.6
  - filelock
  - ipykernel
  - ipywidgets
  - jinja2
  - joblib>=1.4
  - jupyterlab
  - lazy-loader
  - matplotlib-base>=3.8
  - numpy>=2.2
  - openpyxl>=3.1
  - pandas>=2.2
  - papermill>=2.6
  - platformdirs
  - pyarrow>=16
  - scikit-learn>=1.5
  - scipy>=1.14
  - seaborn-base>=0.13
  - threadpoolctl
  - tqdm
  - typer
  - pip
  - pip:
      - --editable .  # this checkout; conda-forge has supplied all that it needs
