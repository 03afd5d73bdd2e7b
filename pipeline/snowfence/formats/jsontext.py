"""The one way in for JSON that trackers and vendors wrote."""

import re
from gc import get_referents
from typing import Any

import msgspec

from snowfence.model.limits import MAX_NESTING
from snowfence.model.outcomes import BadInput, Problem

_decode = msgspec.json.Decoder().decode
# An escaped pair of surrogates or backslash, which is sound and is captured, or else an escaped surrogate alone.
_ESCAPE = re.compile(r"\\(?:(u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\)|u[dD][89a-fA-F][0-9a-fA-F]{2})")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_POSITION = re.compile(r"\(byte (\d+)\)")


def parse_json(data: str | bytes, field: str = "body") -> Any:
    """Returns the value, with integers of any size.

    Raises BadInput, naming `field`, on bad syntax or too deep nesting.
    """
    try:
        try:
            value = _decode(data)
        except ValueError:
            value = _decode(_mended(data))
    except ValueError as error:
        raise _not_json(field, error) from None
    except RecursionError:
        raise _too_deep(field) from None
    if len(data) > 2 * MAX_NESTING:
        # The collector's own walk lists the children of a whole level in one call.
        level = [value]
        for _ in range(MAX_NESTING):
            if not (level := get_referents(*level)):
                return value
        if any(isinstance(item, list | dict) for item in level):
            raise _too_deep(field)
    return value


def _mended(data: str | bytes) -> str:
    """Invalid UTF-8 becomes U+FFFD, as does the half of an emoji that JavaScript leaves when it cuts a string."""
    text = _SURROGATE.sub("\ufffd", data) if isinstance(data, str) else data.decode(errors="replace")
    return _ESCAPE.sub(lambda match: match[0] if match[1] else "\ufffd", text.removeprefix("\ufeff"))


def _not_json(field: str, error: ValueError) -> BadInput:
    if position := _POSITION.search(str(error)):
        fault = f"its syntax breaks at byte {position[1]}"
    else:
        fault = "it holds a number that is out of range" if "range" in str(error) else "it ends too early"
    return BadInput(Problem("not_json", field, f"The text is not JSON: {fault}. Check what sends it."))


def _too_deep(field: str) -> BadInput:
    message = f"The JSON is nested more than {MAX_NESTING} levels deep. Flatten it where it is sent."
    return BadInput(Problem("too_deep", field, message))
