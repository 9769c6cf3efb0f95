"""Payment cards and IBANs whose check digits are right, but for the published test numbers."""

import re
from collections.abc import Iterator

from proxy import word_set
from proxy.secrets import SecretKind, Span
from proxy.secrets.assignments import LineReader

CUE = r"\b\d{4}[ -]?\d{4}\d{0,2}[ -]?\d{4}|(?-i:[A-Z]{2}\d\d(?: ?[A-Z\d]){11})"
_CARD = re.compile(
    r"(?<![\w.-])(?<!\d )\d{4}([ -]?)\d{4,6}\1\d{4,5}(?:\1\d{4})?(?![\w-]|[. ]\d{3})"
)
# Visa, Mastercard, Discover, UnionPay and JCB; American Express; Diners Club
_ISSUED = re.compile(r"(?=\d{16}$)(4|5[1-5]|2[2-7]|6011|6[245]|35)|3[47]\d{13}$|3[068]\d{12}$")
_NEARBY = 1500  # characters
_IBAN = re.compile(r"(?<![A-Za-z\d])[A-Z]{2}\d\d(?: ?[A-Z\d]){11,29}")
_LENGTHS = """
    AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DK18 DO28 EE20
    EG29 ES24 FI18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30
    KW30 KZ20 LB28 LI21 LT20 LU20 LV21 MC27 MD24 ME22 MK19 MT31 MU30 NL18 NO15 PK24 PL28 PS29 PT25
    QA29 RO24 RS22 RU33 SA24 SE24 SI19 SK24 SM27 TN24 TR26 UA29 VA22 VG24 XK20
"""
_IBAN_LENGTH = {each[:2]: int(each[2:]) for each in _LENGTHS.split()}
_MADE_UP = re.compile(r"(\d)\1{4}|(\d\d)\2{3}|(\d{4})\3|1234567|TEST")
# How the others start that card networks, payment services and the IBAN registry give as samples
_SAMPLES = word_set("""
    401288888888 400005665566 520082828282 510510510510 222300312200 378282246310 371449635398
    378734493671 305693090259 385200000232 362272062716 601100099013 601198111111 353011133330
    356600202036 305693000902 655590000060 491761000000 400551920000 AT6119043002 BE6853900754
    BE6251000754 CH9300762011 DE8937040044 DE0212030000 ES9121000418 FR1420041010 FR7630006000
    GB29NWBK6016 GB82WEST1234 GB33BUKB2020 IE29AIBK9311 IT60X0542811 NL91ABNA0417 NL39RABO0300
    NO9386011117 PL6110901014 PT5000020123 DK5000400440 LU2800194006 DE7551210800
""")


def find(reader: LineReader) -> Iterator[Span]:
    for found in _CARD.finditer(reader.text):
        number = re.sub(r"\D", "", found[0])
        if _ISSUED.match(number) and _is_luhn(number) and not _is_among_ids(reader):
            yield from _unless_a_sample(reader, number, *found.span(), SecretKind.CARD)
    for found in _IBAN.finditer(reader.text):
        length = _IBAN_LENGTH.get(found[0][:2], 99)
        if whole := re.compile(rf"(?: ?\w){{{length}}}\b").match(reader.text, found.start()):
            number = whole[0].replace(" ", "")
            digits = "".join(str(int(c, 36)) for c in number[4:] + number[:4] if c.isalnum())
            if number.isascii() and int(digits) % 97 == 1:
                yield from _unless_a_sample(reader, number, *whole.span(), SecretKind.IBAN)


def _is_among_ids(reader: LineReader) -> bool:
    """One number in ten passes the check by chance, so a column where most fail holds no cards."""
    start, text = reader.line.start, reader.output.text
    near = _CARD.finditer(text, max(start - _NEARBY, 0), start + _NEARBY)
    checks = [_is_luhn(re.sub(r"\D", "", each[0])) for each in near]
    return checks.count(False) >= max(4, 2 * checks.count(True))


def _is_luhn(number: str) -> bool:
    doubled = (sum(divmod(int(digit) * 2, 10)) for digit in number[-2::-2])
    return (sum(map(int, number[::-2])) + sum(doubled)) % 10 == 0


def _unless_a_sample(
    reader: LineReader, number: str, start: int, end: int, kind: SecretKind
) -> Iterator[Span]:
    # An account's number is padded with zeros.
    telling = number if kind is SecretKind.CARD else re.sub("0{2,}", "", number)
    if not (number.startswith(tuple(_SAMPLES)) or _MADE_UP.search(telling)):
        yield Span(reader.line.start + start, reader.line.start + end, kind)
