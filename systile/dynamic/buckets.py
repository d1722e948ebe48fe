"""Caches what is built for each bucket of a dynamic program."""

from collections.abc import Callable, Mapping
from typing import Generic

from systile.dynamic.cache import BuildCache, Built, built_or_refused
from systile_dialect.errors import UnsupportedError

MOST_BUCKETS = 128


class Buckets(Generic[Built]):
    """What is built for each bucket of one `?` program, or why that bucket cannot serve.

    The programs of one function share a `cache`, and so its limit.
    """

    def __init__(
        self,
        build: Callable[[Mapping[str, int]], Built],
        cache: BuildCache[Built | UnsupportedError],
    ) -> None:
        self._build = build
        self._cache = cache

    def __getitem__(self, bucket: Mapping[str, int]) -> Built:
        """Raises UnsupportedError, with the line and the reason, if the bucket cannot serve."""
        return built_or_refused(self._cache, (self, *bucket.items()), lambda: self._build(bucket))
