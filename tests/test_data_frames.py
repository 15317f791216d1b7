"""A result's table is put together by hand, and must be what pandas itself would make."""

import numpy as np
import pandas as pd

from gpuvision.backends.common.results import Result


def test_it_is_what_pandas_makes_and_shares_nothing():
    fields = {name: np.arange(4).astype(kind) for name, kind in zip("abcde", "f?fHd", strict=True)}
    result = Result(fields | {"image": np.ones((4, 2, 2))}, 4, "cpu")
    expected = pd.DataFrame(fields | {"image": list(result["image"])}, pd.RangeIndex(4, name="frame"))
    changed = result.to_pandas()
    changed.loc[0, "a"], changed["more"], changed.columns.name = 9, 1, "named"
    changed.loc[1, "d"] = 9
    pd.testing.assert_frame_equal(result.to_pandas(), expected)
