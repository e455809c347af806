name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    name: Everything in .ci/run
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bash .ci/run

  tests:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, ${{ matrix.extra }}, ${{ matrix.versions }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", extra: qt, versions: lowest-direct }
          - { os: ubuntu-latest, python: "3.14", extra: pyside, versions: highest }
          - { os: windows-latest, python: "3.11", extra: pyside, versions: highest }
          - { os: windows-latest, python: "3.14", extra: qt, versions: highest }
          - { os: macos-latest, python: "3.11", extra: pyside, versions: highest }
          - { os: macos-latest, python: "3.14", extra: qt, versions: highest }
          - { os: macos-15-intel, python: "3.12", extra: qt, versions: highest }
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
          activate-environment: true
      - name: Set up a display with OpenGL
        uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - name: Install the package from wheels
        run: >
          uv pip install --only-binary :all: --resolution ${{ matrix.versions }}
          --requirements pyproject.toml --extra ${{ matrix.extra }}
      - name: Install what the tests need
        run: uv pip install --editable . --group test
      - run: pytest -n auto --maxprocesses 4
