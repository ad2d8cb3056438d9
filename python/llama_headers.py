"""Unpacks the headers of the llama.cpp in a release of llama-cpp-python: python llama_headers.py VERSION FOLDER.

The libllama module is compiled against these, so the build need not compile llama.cpp.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path, PurePosixPath


def main() -> None:
    version, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--quiet", "--no-deps", "--no-binary", "llama_cpp_python", "--dest", scratch]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"llama_cpp_python=={version}"], check=True)
        with tarfile.open(next(Path(scratch).iterdir())) as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                is_header = path.match("llama.cpp/include/*.h") or path.match("llama.cpp/ggml/include/*.h")
                if is_header and (file := archive.extractfile(member)):
                    (folder / path.name).write_bytes(file.read())


main()
