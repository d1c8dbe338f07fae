"""The folders of src/ include only downwards, and CUDA stays inside its back end."""

import re
from collections import Counter
from pathlib import PurePosixPath

import pytest

from conftest import ROOT

SOURCE = ROOT / "src"
SUFFIXES = {".h", ".cpp", ".cu", ".cuh"}

# Each may include from itself and from those before it. `backend` is the code that picks a back end.
LAYERS = [
    *("core", "ops", "backend/cpu", "backend/cuda", "backend", "quant", "parallel", "io", "io/hub"),
    *("text", "text/tokenizer", "text/jinja", "text/grammar", "text/chat", "translate", "data"),
    *("nn", "model/arch", "model", "model/hf", "infer/schedule", "infer", "translate/engine"),
    *("train/step", "train", "options", "api", "python", "compare", "serve", "workflow", "cli"),
]
CUDA = "backend/cuda"
CUDA_DOOR = "backend/cuda/backend.h"
NVIDIA_HEADER = re.compile(r"(cuda|cublas|cudnn|nvrtc|nccl|cub/|thrust/|cutlass/|cute/).*|.*\.cuh")
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]', re.MULTILINE)


def layer_of(path):
    return next((str(folder) for folder in PurePosixPath(path).parents if str(folder) in LAYERS), None)


def objection(path, header, quoted):
    """Why the file at `path` may not include `header`, or None."""
    own, other = layer_of(path), layer_of(header)
    is_cuda = NVIDIA_HEADER.fullmatch(header) or (other == CUDA and header != CUDA_DOOR)
    if is_cuda and (own != CUDA or path == CUDA_DOOR):
        return "CUDA leaves its back end"
    if ".." in PurePosixPath(header).parts or (quoted and other is None and not header.startswith("octavo/")):
        return "the path does not start at a layer"
    if other is None:
        return None
    if {own, other} == {"backend/cpu", CUDA}:
        return "one back end includes the other"
    if LAYERS.index(other) > LAYERS.index(own):
        return "the layer comes later"
    return None


@pytest.fixture(scope="module")
def sources():
    files = {str(file.relative_to(SOURCE)): file for file in SOURCE.rglob("*") if file.suffix in SUFFIXES}
    assert CUDA_DOOR in files
    return {path: file.read_text(encoding="utf-8") for path, file in sorted(files.items())}


def test_every_file_is_in_a_layer(sources):
    assert [path for path in sources if layer_of(path) is None] == []


def test_no_folder_has_outgrown_its_job(sources):
    sizes = Counter(str(PurePosixPath(path).parent) for path in sources)
    assert {folder: size for folder, size in sizes.items() if size > 45} == {}


def test_cuda_files_are_in_their_back_end(sources):
    assert [path for path in sources if path.endswith((".cu", ".cuh")) and layer_of(path) != CUDA] == []


def test_no_two_headers_define_one_type(sources):
    """The linker would mix up their inline functions, and say nothing."""
    defined = Counter(
        (namespace[1], name)
        for path, text in sources.items()
        if path.endswith((".h", ".cuh")) and (namespace := re.search(r"^namespace (\S+)", text, re.MULTILINE))
        for name in re.findall(r"^(?:struct|class|enum class) (\w+) (?:final )?[{:]", text, re.MULTILINE)
    )
    assert len(defined) > 100
    assert [name for name, count in defined.items() if count > 1] == []


def test_includes_keep_to_the_layers(sources):
    includes = [(path, *match) for path, text in sources.items() if layer_of(path) for match in INCLUDE.findall(text)]
    assert len(includes) > len(sources)
    objections = [
        f"src/{path} includes {header}: {reason}"
        for path, bracket, header in includes
        if (reason := objection(path, header, quoted=bracket == '"'))
    ]
    assert objections == []


@pytest.mark.parametrize(
    ("path", "header", "reason"),
    [
        ("core/tensor.h", "ops/gemm.h", "the layer comes later"),
        ("backend/cpu/gemm.cpp", "backend/devices.h", "the layer comes later"),
        ("backend/cuda/vendor/cublas_lt.cpp", "backend/cpu/blas.h", "one back end includes the other"),
        ("backend/cpu/gemm.cpp", CUDA_DOOR, "one back end includes the other"),
        ("backend/devices.cpp", "backend/cuda/execute.h", "CUDA leaves its back end"),
        ("nn/linear.cpp", "cublasLt.h", "CUDA leaves its back end"),
        ("nn/linear.cpp", "nn/kernel.cuh", "CUDA leaves its back end"),
        (CUDA_DOOR, "cuda_runtime_api.h", "CUDA leaves its back end"),
        ("core/log.cpp", "core/../cli/output.h", "the path does not start at a layer"),
        ("api/model.cpp", "cli/commands.h", "the layer comes later"),
        ("core/log.cpp", "log.h", "the path does not start at a layer"),
    ],
)
def test_each_rule_objects(path, header, reason):
    assert objection(path, header, quoted=True) == reason


def test_no_private_function_can_take_another_files_calls(sources):
    """The upper layers are compiled several files at a time, where the better overload wins and nothing says so."""
    function = re.compile(r"^(?!static_assert)[\w\[][^(=\n]* (\w+)\(([^,)]*)", re.MULTILINE)
    public, private = {}, {}
    for path, text in sources.items():
        if path.endswith(".h") and not path.startswith(("backend/", "text/jinja/")):
            for name, first in function.findall(text):
                public.setdefault(name, []).append((path, first))
        elif LAYERS.index(layer_of(path)) >= LAYERS.index("nn"):
            for block in re.findall(r"^namespace \{$(.*?)^\}  // namespace$", text, re.MULTILINE | re.DOTALL):
                for name, first in function.findall(block):
                    private.setdefault((path.partition("/")[0], name), []).append((path, first))
    assert len(private) > 100

    def kind(parameter):
        """Types that convert to each other count as one."""
        words = re.sub(r"\b(const|std::|nlohmann::|fs::|filesystem::)|[&*]| \w+$", "", parameter).strip()
        if re.fullmatch(r"string|string_view|char|path|(ordered_)?json", words):
            return "text"
        return (
            "number"
            if re.fullmatch(r"u?int\d*(_t)?|size_t|double|float|bool", words)
            else re.sub(r"^(span|vector)", "", words)
        )

    clashes = {
        f"{name}: {path} and {other}"
        for (_, name), places in private.items()
        for path, first in places
        for other, its_first in places + public.get(name, [])
        if other != path and kind(first) == kind(its_first)
    }
    assert sorted(clashes) == []
