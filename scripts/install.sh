#!/bin/sh
# Brings .venv up to date, on the Python that .python-version names. PYTHON may name the interpreter to use.
set -eu
version=$(tr -d '[:space:]' < .python-version)

is_wanted() {
  [ "$("$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)" = "$version" ]
}

create() {
  for python in "${PYTHON:-python$version}" "python$version" python3; do
    if is_wanted "$python"; then
      "$python" -m venv --clear .venv
      return
    fi
  done
  if ! command -v uv >/dev/null; then
    echo "error: this needs Python $version: install it, or install uv (pipx install uv), which then fetches it" >&2
    exit 1
  fi
  uv venv --quiet --clear --seed --python "$version" .venv
}

# An environment holds full paths, so it does not survive a move of the checkout.
if ! is_wanted .venv/bin/python || [ "$(cat .venv/location 2>/dev/null)" != "$(pwd -P)" ]; then
  create
  pwd -P > .venv/location
fi
if ! cmp -s pyproject.toml .venv/installed; then
  echo "Installing into .venv, which can take a few minutes"
  .venv/bin/python -m pip install --quiet --editable ".[all]"
  cp pyproject.toml .venv/installed
fi
