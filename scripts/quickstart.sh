#!/usr/bin/env bash
exec "${PYTHON:-python3}" "$(dirname "$0")/tasks.py" quickstart
