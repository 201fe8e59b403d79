# The conda-forge environment for NERSC. From the checkout:
#   conda env create -f environment.yml && conda activate intershot
#   pip install --no-deps --no-build-isolation .
name: intershot
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - adios2>=2.12=nompi*
  - bokeh>=3.1
  - click>=8.2
  - cloudpickle>=3.0
  - cryptography>=43
  # Not plain "dask", which can resolve to a release that is years old.
  - dask-core>=2026.1.1
  - dask-jobqueue>=0.9
  - distributed>=2026.1.1
  - freeqdsk>=0.5
  - google-crc32c>=1.6
  - h5py>=3.11
  - jinja2>=3.1
  - matplotlib-base>=3.10.7
  - msgpack-python>=1.0.2
  - numba>=0.62
  - numpy>=2.0
  - pandas>=2.2.2
  - prometheus_client>=0.20
  - psutil>=6.0
  - pydantic>=2.10.4
  - pywavelets>=1.9
  - rich>=13.7
  - scipy>=1.14
  - threadpoolctl>=3.5
  - tornado>=6.4
  - websockets>=15
  - xarray>=2026.2
  - zarr>=3.1.6
  - pip
  - setuptools>=77
