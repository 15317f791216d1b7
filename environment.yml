# conda env create -f environment.yml && conda activate gpuvision
# For Linux. The CUDA packages install without a GPU; running on one takes a driver for CUDA 13.
name: gpuvision
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  # Core
  - cloudpickle>=3
  - filelock>=3.15
  - imagecodecs>=2024.9
  - imageio>=2.34
  - llvmlite>=0.45,<0.51
  - numba>=0.62
  - numpy>=2.0
  - pandas>=2.2
  - platformdirs>=4
  - rich>=13
  - scipy>=1.13
  - tifffile>=2024.8
  - typer>=0.16
  # The notebooks
  - anywidget>=0.9
  - ipywidgets>=7.7
  - jupyterlab>=4
  - matplotlib-base>=3.9
  - scikit-learn>=1.5
  # The CUDA back end
  - cuda-version=13.0
  - cuda-bindings
  - cuda-nvrtc
  - cupy>=14
  - pip
  - pip:
      - -e .[emulator]
