"""Environment variables, as they were when skbof was imported."""

import os

# joblib sets it for its workers, but Dask later sets it in the main process.
OMP_NUM_THREADS = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
