"""Decides, for both clients, what a reply means and whether to try the request again."""

import json
import random
import re
from http.client import responses
from typing import Generic, TypeVar

from ._core.errors import CODES, ServerError, TensorwireError, UnavailableError, error, shown
from ._pipeline import with_origin
from ._requests import Request
from ._transport.endpoint import Endpoint
from ._transport.messages import Broken, NoReply, Reply, Silent, Unusable, whole_number
from ._transport.tuning import TUNING

T = TypeVar("T")

# The server gives these codes only when it has changed nothing.
_NOTHING_DONE = ("overloaded", "not_ready")
_IN_DOUBT = "; the write may have been done, so it was not sent again"
_LONGEST_PAUSE = 30.0
_CODE_OF_STATUS = {status: code for code, (status, _) in reversed(CODES.items())}
# Reading another program's reply as tensorwire's may raise these.
_MISREAD = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_QUOTED_CHARACTERS = 200


class Attempts(Generic[T]):
    def __init__(self, request: Request[T], endpoint: Endpoint, retries: int) -> None:
        self._request = request
        self._endpoint = endpoint
        self._retries = retries
        self._pauses = 0

    def result(self, reply: Reply) -> T:
        try:
            return self._request.read(reply.body)
        except _MISREAD as cause:
            kind = shown(reply.headers.get("content-type"))
            detail = (
                f"{self._endpoint} replied with {reply.received:,} bytes of {kind}, "
                f"which is not tensorwire's answer: {cause}"
            )
            raise ServerError("internal", detail, reply.status) from None

    def pause_after_refusal(self, reply: Reply) -> float:
        """Give the seconds to wait before the next attempt, or raise if there will be none."""
        retries_left = self._retries - self._pauses
        if reply.is_transient and not (self._request.repeatable or _did_nothing(reply)):
            raise self._refusal(reply, _IN_DOUBT)
        if not reply.is_transient or retries_left <= 0:
            raise self._refusal(reply)
        asked = whole_number(reply.headers.get("retry-after")) or 0
        if asked > retries_left * _LONGEST_PAUSE:  # Even the last attempt would come too soon.
            raise self._refusal(reply, f"; Retry-After asks for {asked:,} s")
        return min(asked + self._back_off(), _LONGEST_PAUSE)

    def pause_after_failure(self, cause: NoReply) -> float:
        """Do as `pause_after_refusal` does, when no whole reply came."""
        is_in_doubt = isinstance(cause, Broken | Silent) and not self._request.repeatable
        ending = _IN_DOUBT if is_in_doubt else ""
        if isinstance(cause, Silent):
            detail = f"{self._endpoint} was silent for {self._endpoint.timeout} s{cause}{ending}"
            raise error("timeout", detail) from cause
        if is_in_doubt or isinstance(cause, Unusable) or self._pauses >= self._retries:
            detail = f"the connection to {self._endpoint} failed: {cause}{ending}"
            raise error("connection_failed", detail) from cause
        return self._back_off()

    def _back_off(self) -> float:
        longest = min(TUNING.first_pause_seconds * 2.0 ** min(self._pauses, 20), _LONGEST_PAUSE)
        self._pauses += 1
        return random.uniform(longest / 2, longest)

    def _refusal(self, reply: Reply, ending: str = "") -> TensorwireError:
        status = reply.status
        heading = f"HTTP {status} {responses.get(status, '')}".rstrip()
        if 300 <= status < 400 and (location := reply.headers.get("location")):
            detail = (
                f"{self._endpoint} redirects to {location[:_QUOTED_CHARACTERS]!r} ({heading}); "
                "give the client that server's URL"
            )
            return UnavailableError("redirected", detail, status)
        usual_code = _CODE_OF_STATUS.get(status, "internal")
        if problem := _problem_in(reply):
            code, detail = problem
        else:  # The reply may be a proxy's own page.
            code, detail = usual_code, f"{heading} from {self._endpoint}{_page_text(reply.body)}"
        _, kind = CODES.get(code) or CODES[usual_code]
        return with_origin(kind(code, detail + ending, status), self._request.plan)


def _problem_in(reply: Reply) -> tuple[str, str] | None:
    """The code and the detail, if the reply is one of the server's errors."""
    try:
        problem = json.loads(bytes(reply.body))
        return str(problem["code"]), str(problem["detail"])
    except _MISREAD:
        return None


def _did_nothing(reply: Reply) -> bool:
    """The status cannot tell, since a proxy may answer 503 after it has forwarded the request."""
    problem = _problem_in(reply)
    return problem is not None and problem[0] in _NOTHING_DONE


def _page_text(page: memoryview) -> str:
    """Give a page's text without its markup, as the end of a message."""
    text = re.sub(r"<[^<>]*>", " ", bytes(page).decode(errors="replace"))
    brief = " ".join(text.split())[:_QUOTED_CHARACTERS]
    return f": {brief!r}" if brief else ""
