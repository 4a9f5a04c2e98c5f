"""One way to say that a library of an extra is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Put this around the imports of libraries that the extra installs."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{error}. Install the {extra} extra: pip install 'checkrein[{extra}]'"
        ) from error
