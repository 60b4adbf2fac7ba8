# Sourced from the repository's root: makes .venv if need be, installs robustc with the extras in $EXTRAS, and activates it.
"${PYTHON:-python3}" scripts/tasks.py setup "$EXTRAS"
export PATH="$PWD/.venv/bin:$PATH"
