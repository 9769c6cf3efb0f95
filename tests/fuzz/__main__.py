"""python -m tests.fuzz TARGET [libFuzzer options]"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["proxy"]):
    from tests.fuzz.targets import TARGETS

target, seeds = TARGETS[sys.argv[1]]
corpus = Path(tempfile.mkdtemp(prefix="zdrgate-fuzz-"))
for number, seed in enumerate(seeds):
    (corpus / f"{number}").write_bytes(seed)
atheris.Setup(
    [sys.argv[0], str(corpus), f"-artifact_prefix={corpus}/", "-timeout=5", *sys.argv[2:]], target
)
atheris.Fuzz()
