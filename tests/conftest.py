import os

import pytest

from support import datasets

# The tests neither read nor change the settings of whoever runs them.
os.environ["NAPARI_CONFIG"] = ""
os.environ["SEGSCOPE_WARM_UP"] = "0"


@pytest.fixture(scope="session")
def real_data():
    """The loaders of the public data sets. A test that asks for them skips where there are none."""
    try:
        datasets.folder()
    except datasets.NoData as reason:
        pytest.skip(str(reason))
    return datasets
