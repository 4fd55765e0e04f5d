"""Where the built-in tasks' files are published, and the hashes that they must have."""

import functools
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Origin:
    """A file or an archive that can be downloaded. One without a hash is pinned by its address."""

    name: str
    """Its path under a mirror."""
    addresses: tuple[str, ...]
    sha256: str | None = None
    git_blob_id: str | None = None

    @property
    def current_addresses(self) -> tuple[str, ...]:
        mirror = os.environ.get("TARE_DATA_MIRROR")
        return (f"{mirror.rstrip('/')}/{self.name}",) if mirror else self.addresses

    @property
    def is_archive(self) -> bool:
        return self.name.endswith((".zip", ".tar", ".tar.gz"))

    def matches_hash(self, path: Path) -> bool:
        with path.open("rb") as file:
            if self.git_blob_id is None:
                return self.sha256 in (None, hashlib.file_digest(file, "sha256").hexdigest())
            blob = b"blob %d\0" % path.stat().st_size + file.read()
        return hashlib.sha1(blob, usedforsecurity=False).hexdigest() == self.git_blob_id

    def is_cached_at(self, path: Path) -> bool:
        """Only the files of Zhao et al. are hashed again each time that they are used."""
        return path.is_file() and (self.git_blob_id is None or self.matches_hash(path))


_ZHAO_ET_AL = (
    "https://raw.githubusercontent.com/tonyzhaozh/few-shot-learning/"
    "e04d8643be91c2cce63f33e07760ff75d5aa3ad0/data/"
)
_CLUE_HASHES = {
    "afqmc": "5a4cb1556b833010c329fa2ad2207d9e98fc94071b7e474015e9dd7c385db4dc",
    "c3": "20dfa683c57c9795129e22d8dd0c299d6b2a29fbc84758ef2ebdb8b2904d7e12",
    "chid": "be02dbcc41a9c237542141f53836e70a209f7a686cf894891411c7e5534f73a4",
    "cluewsc2020": "ebe5f357b19392d601be401b2fd4246983f534809a078eab7bda1de418fb3ffe",
    "cmnli": "3a3f3b1d3d27134cf11e585156f07fa050bd0a0836821c02696af0dbaa14513b",
    "cmrc2018": "6c63dc27e728ec5231aeb7d2861b4c90b6c116390582e0c44416cf3edf030b16",
    "csl": "795d1a2e475d59acad8236f6c5baba7a0b43d3e0508cb60f15ffbc76d5f437c4",
    "drcd": "f03a38bded37572e224b69b822794eca6218f9584afc0918bf8aa2bc77cf968d",
    "iflytek": "c59b961b29f1d0bad0c5e01aa62e4a61a80e9cfb980ce89b06c000851fbb3b06",
    "tnews": "77c476e70cfe0b014a81b84c6e1db2142a8a2f52f4ae0a8216aa75e673933462",
}
_FEWCLUE = (
    "https://raw.githubusercontent.com/CLUEbenchmark/FewCLUE/"
    "62a02c6f31cf32814cfe522f78ef088228840f8d/datasets/"
)
_BY_PREFIX = {
    "lambada/lambada_test.jsonl": Origin(
        "lambada/lambada_test.jsonl",
        (
            "https://openaipublic.blob.core.windows.net/gpt-2/data/lambada_test.jsonl",
            "https://raw.githubusercontent.com/cybertronai/bflm/master/lambada_test.jsonl",
        ),
        "4aa8d02cd17c719165fc8a7887fddd641f43fcafa4b1c806ca8abc31fabdb226",
    ),
    "lambada/lambada_test_plain_text.txt": Origin(
        "lambada-dataset.tar.gz",
        ("https://zenodo.org/record/2630551/files/lambada-dataset.tar.gz",),
        "8fbe499096ddbdcbbd0cac406861b5026fb451d15b8fe04e0e4f3d082f2ad5d7",
    ),
    "mmlu/": Origin(
        "mmlu.tar",
        (
            "https://people.eecs.berkeley.edu/~hendrycks/data.tar",
            "https://huggingface.co/datasets/cais/mmlu/resolve/main/data.tar",
        ),
        "bec563ba4bac1d6aaf04141cd7d1605d7a5ca833e38f994051e818489592989b",
    ),
    "wikitext-2-raw/": Origin(
        "wikitext-2-raw-v1.zip",
        (
            "https://huggingface.co/datasets/ggml-org/ci/resolve/"
            "927b3642933080f1b0e811e2f916e14c292992f9/wikitext-2-raw-v1.zip",
            "https://wikitext.smerity.com/wikitext-2-raw-v1.zip",
        ),
        "ef7edb566e3e2b2d31b29c1fdb0c89a4cc683597484c3dc2517919c615435a11",
    ),
    "clue/ocnli/": Origin(
        "ocnli.zip",
        (
            "https://github.com/CLUEbenchmark/OCNLI/archive/"
            "02d55cb3c7dc984682677b8dd81db6a1e4710720.zip",
        ),
        "93abd5dbe417101d4c7526920fae59cc67969936c1868b1559fa4802839c49d0",
    ),
    **{
        f"clue/{name}/": Origin(
            f"{name}_public.zip",
            (f"https://storage.googleapis.com/cluebenchmark/tasks/{name}_public.zip",),
            sha256,
        )
        for name, sha256 in _CLUE_HASHES.items()
    },
}
_MANUAL_SOURCES = {
    "bigbench/": "the folder bigbench/benchmark_tasks of https://github.com/google/BIG-bench",
    "pile/": "EleutherAI's Pile, whose test file is no longer at its original address",
}


def origin_of(name: str) -> Origin | None:
    """The download that holds a file, given the file's path inside the data folder."""
    if blob_id := _pins().get(name):
        path = name.removeprefix("few-shot-learning/")
        return Origin(path, (_ZHAO_ET_AL + path,), git_blob_id=blob_id)
    if name.startswith("fewclue/"):
        return Origin(name, (_FEWCLUE + name.removeprefix("fewclue/"),))
    return next((origin for prefix, origin in _BY_PREFIX.items() if name.startswith(prefix)), None)


def manual_source(name: str) -> str | None:
    """Where users can get a file that has no fixed version for tare to download."""
    return next((text for prefix, text in _MANUAL_SOURCES.items() if name.startswith(prefix)), None)


@functools.cache
def _pins() -> dict[str, str]:
    """The git blob id of each file of Zhao et al., at the pinned commit."""
    lines = (Path(__file__).parent / "pins.txt").read_text(encoding="utf-8").splitlines()
    return {f"few-shot-learning/{name}": blob_id for blob_id, name in map(str.split, lines)}
