"""The places where a kernel can fail, and the exceptions that their reports stand for."""

from __future__ import annotations

from collections.abc import Sequence


class Sites:
    def exception(self, report: Sequence[int], count: int) -> BaseException:
        """`report` is all the report's words, unsigned; `count` work-items failed in the launch."""
        return IndexError(report[1], count)
