#!/usr/bin/env bash
# Runs the tests, installing what they need first. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
EXTRAS=dev
[ "$(uname -sm)" != "Linux x86_64" ] || EXTRAS+=,trt-rtx
source scripts/setup.sh
# The oldest ONNX Runtime that exported files promise to open in. It has no build for later Pythons.
if [ ! -d .venv/oldest-onnxruntime ] && python -c 'import sys; sys.exit(sys.version_info >= (3, 12))'; then
  pip install --quiet --no-deps --target .venv/oldest-onnxruntime onnxruntime==1.15.0 'numpy<2'
fi

# Networks this small run better as two processes than on two threads.
OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadfile "$@"
