"""Made-up secrets. They are built at run time, so that nothing key-shaped is committed."""

import base64
import json
import random
import string

ALNUM, HEX = string.ascii_letters + string.digits, "0123456789abcdef"
UPPER, URLSAFE, BASE64 = string.ascii_uppercase + "234567", ALNUM + "-_", ALNUM + "+/"
# Written from what the vendors' keys look like, apart from the rules: prefix, alphabet, length.
SHAPES = [
    *((p, URLSAFE, 95) for p in ("sk-proj-", "sk-ant-api03-", "pypi-AgEIcHlwaS5vcmc", "ya29.a0")),
    *((p, HEX, 64) for p in ("sk-or-v1-", "dop_v1_", "sntryu_", "xkeysib-")),
    *((p, ALNUM, 36) for p in "ghp_ gho_ ghs_ npm_ nfp_ hf_ r8_ whsec_ tvly- glsa_".split()),
    *((p, ALNUM, 24) for p in "sk_live_ sk_test_ rk_live_ hvs. fw_ dckr_pat_ GOCSPX-".split()),
    *((p, ALNUM, 52) for p in "gsk_ xai- pplx- lin_api_ ntn_ dp.pt. phx_ pcsk_ sk- figd_".split()),
    *((p, HEX, 32) for p in ("shpat_", "dapi", "key-", "SK", "sk-", "lsv2_pt_")),
    *((p, HEX, 48) for p in ("rubygems_", "sbp_", "pul-", "squ_", "bkua_", "sk_")),
    *((p, UPPER, 16) for p in ("AKIA", "ASIA")),
    ("github_pat_11", ALNUM + "_", 80),
    ("glpat-", URLSAFE, 20),
    ("AIzaSy", URLSAFE, 33),
    ("xoxb-1234567890-9876543210-", ALNUM, 24),
    ("SG.aB3dE5fG7hI9jK1lM2nO4p.", URLSAFE, 43),
    ("5123456789:AA", URLSAFE, 33),
    ("ATATT3xFfGF0", URLSAFE, 180),
    ("tskey-auth-k", ALNUM, 44),
    ("nvapi-", URLSAFE, 64),
    ("NRAK-", UPPER, 27),
]
WORDS = "maple tiger winter orbit velvet copper harbor".split()


def made_up(choose=None, length=32, alphabet=ALNUM):
    return "".join((choose or random.Random(length)).choices(alphabet, k=length))


def vendor_key(choose):
    prefix, alphabet, length = choose.choice(SHAPES)
    return prefix + made_up(choose, length, alphabet)


def opaque_key(choose):
    return made_up(
        choose, choose.choice([20, 32, 40, 64]), choose.choice([ALNUM, HEX, BASE64, URLSAFE])
    )


def password(choose):
    one, two = choose.sample(WORDS, 2)
    return choose.choice(
        [
            made_up(choose, choose.randint(10, 24)),
            made_up(choose, 16, ALNUM + "!#%^*+-_"),
            f"{one.title()}{two.title()}{choose.randint(10, 2030)}!",
            f"{one}-{two}-{choose.randint(1, 99)}",
            f"{one}{choose.randint(100, 9999)}",
        ]
    )


def human_password(choose):
    """Of made-up words, so that no two are alike and no file has one by chance."""
    one, two = (
        "".join(choose.choice("bdfgklmnprstv") + choose.choice("aeiou") for _ in range(3))
        for _ in range(2)
    )
    number = choose.randint(10, 2030)
    return choose.choice(
        [
            f"{one.title()}{two}{number}!",
            f"{one}_{two}_{number}",
            f"{one}-{two}-{number}",
            f"{one}{two}",
            f"{one}_{two}",
            f"{one.title()}{two.title()}",
            f"{one.title()}({two}{number}",
            f"{one},{two.title()}{number}",
            f"{one.title()}.{two}*{number}",
        ]
    )


def jwt(choose):
    parts = json.dumps({"alg": "HS256"}).encode(), b'{"sub":"someone"}', choose.randbytes(32)
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def private_key(choose):
    body, label = base64.b64encode(choose.randbytes(610)).decode(), "RSA PRIVATE" + " KEY"
    lines = [body[at : at + 64] for at in range(0, len(body), 64)]
    return [f"-----BEGIN {label}-----", *lines, f"-----END {label}-----"]
