import re
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from tests.support.gate import judge
from tests.support.product import LIKE_A_PLACEHOLDER, long_text, urls

PATTERNS = [urls.AUTHORITY, urls.BARE_HOST, LIKE_A_PLACEHOLDER, re.compile(r"(?<!a)1+|\n$")]
WORDS = ["HTTP:", "/", "\\", "a", ".", "1", ":", " ", "\n", "'", "zdr_secret", "a.b", "    "]


@given(st.sampled_from(PATTERNS), st.lists(st.sampled_from(WORDS), min_size=20).map("".join))
def test_stretches_find_what_one_search_does(pattern, text):
    with mock.patch.multiple(long_text, QUICK_CHARACTERS=0, STRETCH_CHARACTERS=3):
        found = [(each.span(), each.groups()) for each in long_text.matches(pattern, text)]
        assert found == [(each.span(), each.groups()) for each in pattern.finditer(text)]


def test_the_end_of_a_long_script_is_judged():
    floats = "1.5," * 100_000
    assert not judge("browser_evaluate", {"function": floats})
    for ending in "fetch('http://169.254.169.254/')", "open('file:///etc/passwd')":
        assert judge("browser_evaluate", {"function": floats + ending})
