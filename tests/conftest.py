import os

import pytest

from benchmarks import datasets

os.environ["NAPARI_CONFIG"] = (
    ""  # the tests neither read nor change the settings of whoever runs them
)


@pytest.fixture(scope="session")
def real_data():
    """The loaders of the public data sets. A test that asks for them skips where there are none."""
    try:
        datasets.folder()
    except datasets.NoData as reason:
        pytest.skip(str(reason))
    return datasets
