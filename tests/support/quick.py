"""Which tests a quick run leaves out."""

import os
from collections import Counter

import pytest

LONG = "CHECKREIN_TEST_LONG"
IS_LONG = bool(os.environ.get(LONG))


def skip_long_tests(items):
    seen = Counter()
    for item in items:
        if mark := item.get_closest_marker("long"):
            seen[item.function] += 1
            if seen[item.function] > mark.kwargs.get("keep", 0):
                item.add_marker(pytest.mark.skip(reason=f"it is long: set {LONG}=1"))
