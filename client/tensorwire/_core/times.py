"""Times and durations: their zones and units, and their text in ISO 8601.

A zoned time is held in UTC, and its zone is in its dtype's metadata. Dtypes that differ only in
their metadata are equal, and `np.concatenate` and `np.where` drop it.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from .dtypes import INT64, NAMES, DType, Tensor, is_text
from .errors import invalid_input, shown

NAT = -(2**63)
# These are the nanoseconds in each unit, from the longest.
NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_TIME = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)"
    r"(?:[T ](\d\d|\d(?=:))((?::\d\d){0,2})(?:(?<=:\d\d:\d\d)[.,](\d{1,9}))?)?"
    # An offset needs a clock, since it could be taken for one.
    r" ?(Z|UTC|(?(4)[+-]\d\d(?::?\d\d)?|$))?",
    re.ASCII | re.IGNORECASE,
)
_DURATION = re.compile(
    r"(-?)P(?=.)(?:(\d{1,19})W)?(?:(\d{1,19})D)?"
    r"(?:T(?=.)(?:(\d{1,19})H)?(?:(\d{1,19})M)?(?:(\d{1,19})(?:[.,](\d{1,9}))?S)?)?",
    re.ASCII,
)
_SECONDS_IN_EACH_PART = (7 * 86_400, 86_400, 3600, 60, 1)
_AMBIGUOUS = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}\b")
ZONE = re.compile(r"[\w+\-/:]{1,64}", re.ASCII)
# pandas writes a fixed offset as UTC+01:00, and Arrow as +01:00.
_ZONED = re.compile(rf"datetime64\[([mun]?s), ?(?:UTC(?=[+-]))?({ZONE.pattern})\]", re.ASCII)
_DTYPES = {name: dtype for dtype, name in NAMES.items()}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def zone_of(dtype: DType) -> str | None:
    zone: str | None = dtype.metadata.get("zone") if dtype.metadata else None
    return zone


def unit_of(dtype: DType) -> str:
    return np.datetime_data(dtype)[0]


def time_dtype(kind: str, unit: str, zone: str | None = None) -> DType:
    """`kind` is NumPy's: M for a time, and m for a duration."""
    name = f"{kind}8[{unit}]"
    return np.dtype(name, metadata={"zone": zone}) if zone else np.dtype(name)


def kind_of_time(dtype: DType) -> str:
    """Only times of one kind can be compared or joined. This names the kind, for a message."""
    if dtype.kind == "m":
        return "a duration"
    return "a time with a zone" if zone_of(dtype) else "a time with no zone"


def as_times(given: Any) -> Tensor:
    """Read Python's, pandas' or NumPy's time or duration, or an array of NumPy's."""
    if isinstance(given, np.ndarray | np.generic):
        times = np.asarray(given)
        unit = unit_of(times.dtype)
        if times.dtype.kind == "m" and unit in ("Y", "M", "generic") and not np.isnat(times).all():
            raise invalid_input(f"{times.dtype} has no fixed length; use days or seconds")
        if times.dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
            unit = "D"
        elif unit not in ("ms", "us", "ns"):
            unit = "ns" if unit in ("ps", "fs", "as") else "s"
        return _in_unit(times, time_dtype(times.dtype.kind, unit, zone_of(times.dtype)))
    zone = None
    if hasattr(given, "to_numpy"):  # pandas keeps nanoseconds, and gives UTC if there is a zone.
        times = as_times(given.to_numpy())
    elif isinstance(given, timedelta):
        times = _from_nanoseconds([given // timedelta.resolution * 1000], "m", "us")
    elif isinstance(given, datetime):
        since = (given if given.tzinfo else given.replace(tzinfo=UTC)) - _EPOCH
        times = _from_nanoseconds([since // timedelta.resolution * 1000], "M", "us")
    elif isinstance(given, date):
        times = np.array(given, "M8[D]")
    else:
        raise invalid_input(f"{shown(given)} is a time of day; give it with its date")
    if tzinfo := getattr(given, "tzinfo", None):
        zone = getattr(tzinfo, "key", None) or "UTC"
    return times.reshape(()).view(time_dtype(times.dtype.kind, unit_of(times.dtype), zone))


def cast_times(times: Tensor, dtype: DType) -> Tensor:
    """Refuse a time of another kind, or one that the unit cannot hold exactly."""
    if kind_of_time(times.dtype) == kind_of_time(dtype):
        return _in_unit(times, dtype)
    if np.isnat(times).all():
        return np.full(times.shape, NAT).view(dtype)
    raise invalid_input(
        f"{format_times(times[~np.isnat(times)][:1])[0]} is {kind_of_time(times.dtype)}, but "
        f"{kind_of_time(dtype)} is needed{zone_advice(times.dtype, dtype)}"
    )


def zone_advice(first: DType, second: DType) -> str:
    is_mixed = first.kind == second.kind == "M"
    return "; give a zone to both, as in 2025-03-01T00:00Z, or to neither" if is_mixed else ""


def _in_unit(times: Tensor, dtype: DType) -> Tensor:
    if times.dtype == dtype:
        return times.view(dtype)
    # NumPy rounds and wraps around in silence, so the cast is checked by casting back.
    cast = times.astype(dtype)
    if (changed := (cast.astype(times.dtype) != times) & ~np.isnat(times)).any():
        at = int(changed.argmax())
        place = f", at entry {at}" if times.size > 1 else ""
        raise invalid_input(f"{dtype} cannot hold {times.flat[at]} exactly{place}")
    return cast


def parse_times(strings: Iterable[str | None]) -> Tensor:
    """Read times or durations, all of one kind, in the longest unit that holds them exactly.

    None and "NaT" are NaT. Times with an offset get the zone UTC.
    """
    nanoseconds: list[int | None] = []
    first, has_clock = None, False
    for string in strings:
        if string is None or string == "NaT":
            nanoseconds.append(None)
            continue
        kind, count, is_date = _parsed(string.strip())
        first = first or (kind, string)
        if kind != first[0]:
            kinds = [kind_of_time(time_dtype(each[0], "s", each[1])) for each in (first[0], kind)]
            raise invalid_input(
                f"{shown(first[1])} is {kinds[0]}, but {shown(string)} is {kinds[1]}"
            )
        has_clock |= not is_date
        nanoseconds.append(count)
    units = list(NANOSECONDS)[has_clock:]
    unit = next(u for u in units if not any(n % NANOSECONDS[u] for n in nanoseconds if n))
    letter, zone = first[0] if first else ("M", None)
    return _from_nanoseconds(nanoseconds, letter, unit).view(time_dtype(letter, unit, zone))


def _parsed(string: str) -> tuple[tuple[str, str | None], int, bool]:
    """Give the kind and the zone, the nanoseconds, and whether it is only a date."""
    if match := _DURATION.fullmatch(string):
        sign, *parts, fraction = match.groups("0")
        seconds = sum(int(n) * size for n, size in zip(parts, _SECONDS_IN_EACH_PART, strict=True))
        count = seconds * 10**9 + int(fraction.ljust(9, "0"))
        return ("m", None), -count if sign else count, False
    if match := _TIME.fullmatch(string):
        year, month, day, hour, rest, fraction, zone = match.groups("")
        offset = zone if zone[:1] in ("+", "-") else "Z"
        padded = f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{offset}"
        try:
            since = datetime.fromisoformat(padded) - _EPOCH
        except ValueError as cause:
            raise invalid_input(f"{shown(string)} is no time: {cause}") from None
        count = since // timedelta(seconds=1) * 10**9 + int(fraction.ljust(9, "0"))
        return ("M", "UTC" if zone else None), count, not (hour or zone)
    fault = "is ambiguous, as day or month may come first" if _AMBIGUOUS.match(string) else None
    raise invalid_input(
        f"{shown(string)} {fault or 'is no time or duration in ISO 8601'}; write it as 2025-03-01, "
        "2025-03-01 14:30, 2025-03-01T14:30:00Z or P1DT12H"
    )


def _from_nanoseconds(counts: Sequence[int | None], kind: str, unit: str) -> Tensor:
    ticks = [None if count is None else count // NANOSECONDS[unit] for count in counts]
    if any(abs(each) >= -NAT for each in ticks if each):
        raise invalid_input(f"a time or duration is beyond what {time_dtype(kind, unit)} can hold")
    whole = np.array([NAT if each is None else each for each in ticks], INT64)
    return whole.view(time_dtype(kind, unit))


def format_times(times: Tensor) -> list[str | None]:
    """Write the entries in ISO 8601, with None for NaT. A zoned time is written in UTC, with Z."""
    flat = times.reshape(-1)
    if flat.dtype.kind == "M":
        suffix = "Z" if zone_of(flat.dtype) else ""
        strings = np.datetime_as_string(flat).tolist()
        return [None if each == "NaT" else each + suffix for each in strings]
    scale = NANOSECONDS[unit_of(flat.dtype)]
    return [None if n == NAT else _duration(n * scale) for n in flat.view(INT64).tolist()]


def _duration(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    return f"{'-' * (nanoseconds < 0)}PT{f'{seconds}.{fraction:09}'.rstrip('0').rstrip('.')}S"


def dtype_name(dtype: DType) -> str:
    """Name any dtype. A zoned one is written as pandas does: `datetime64[us, Europe/Paris]`."""
    if zone := zone_of(dtype):
        return f"datetime64[{unit_of(dtype)}, {zone}]"
    return "string" if is_text(dtype) else NAMES.get(dtype) or dtype.name


def dtype_named(name: object) -> DType:
    """The inverse of `dtype_name`."""
    if isinstance(name, str) and name in _DTYPES:
        return _DTYPES[name]
    if isinstance(name, str) and (match := _ZONED.fullmatch(name)):
        return time_dtype("M", *match.groups())
    raise invalid_input(
        f"dtype {shown(name)} is not one of {', '.join(_DTYPES)}, or datetime64[unit, zone]"
    )
