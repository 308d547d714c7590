# conda env create -f environment.yml && conda activate gnncal && gnncal run
name: gnncal
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu>=2.6
  - pytorch_geometric>=2.6
  # - pyg-lib  # only for PyG's NeighborLoader
  - chardet>=7.4.3
  - filelock>=3.4
  - ipykernel>=6.17
  - ipywidgets>=7.7
  - jinja2>=3.1.2
  - joblib>=1.2
  - jupyterlab
  - lazy-loader>=0.1
  - matplotlib-base>=3.9
  - nbclient>=0.7
  - nbformat>=5.2
  - numpy>=2.0
  - openpyxl>=3.1
  - pandas>=2.2.2
  - papermill>=2.6
  - platformdirs>=2.5
  - pyarrow>=16
  - requests>=2.33
  - scikit-learn>=1.5
  - scipy>=1.13
  - seaborn-base>=0.13.2
  - threadpoolctl>=3.5
  - tqdm>=4.64
  - typer>=0.17.5
  - pip
  - pip:
      - --editable .  # this checkout; conda-forge has supplied all that it needs
