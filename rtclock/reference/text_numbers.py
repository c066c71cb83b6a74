"""Numbers in text, by a regular expression and Python's own `float`."""

import re


def read_number(cell: str, decimal: str = ".") -> float | None:
    """The value of a cell, whose thousands may be grouped; None if it is no number."""
    point, groups = re.escape(decimal), re.escape(".,' ".replace(decimal, ""))
    whole = rf"(?:\d+|(?!0+\D)\d{{1,3}}(?:[{groups}]\d{{3}})+)"
    bare_point = r"|\." if decimal == "." else ""
    pattern = rf"[-+]?(?:(?:{whole}(?:{point}\d+{bare_point})?|{point}\d+)(?:e[-+]?\d+)?|inf|nan)"
    if not re.fullmatch(pattern, cell.strip(), re.IGNORECASE):
        return None
    return float(re.sub(f"[{groups}]", "", cell).replace(decimal, "."))
