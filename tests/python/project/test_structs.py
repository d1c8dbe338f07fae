"""The package's copy of the C structs, enums and functions, checked by the compiler against src/python."""

import ctypes
import shutil
import subprocess
import sys

import pytest

from conftest import ROOT
from octavo import _structs

PRELUDE = """
#include "python/engine.h"
#include "python/experts.h"
using namespace octavo;
using namespace octavo::python;
using Caller = OctavoCaller;
template <class T> constexpr char kind_of = std::is_pointer_v<T> ? 'p' : std::is_floating_point_v<T> ? 'f' : 'i';
template <class... T> constexpr size_t sizes(int32_t (*)(T...)) {
  size_t n = 0;
  ((n = n * 10 + sizeof(T)), ...);
  return n;
}
struct Anything { template <class T> operator T() const; };
"""
# Python has these structs' nested fields flat.
NESTED = {
    "UpdateScales": {"history": "history.data"}
    | {name: f"history.{name}" for name in ("dtype", "rows", "cols", "stride")},
    "WeightCall": {name: f"out.{name}" for name in ("scale", "rowwise", "transposed")},
    "LinearViews": {"weight_scale": "cast.scale", "rowwise": "cast.rowwise", "transposed": "cast.transposed"},
    "AttentionViews": {name: f"heads.{name}" for name in ("queries", "keys", "size")}
    | {name: f"documents.{name}" for name in ("count", "longest", "starts")},
}
ENUMS = {
    "LayerKind": _structs.Kind.__members__,
    "Casts": _structs.Casts.__members__,
    "Scaling": _structs.Scaling.__members__,
    "Ability": _structs.Ability.__members__,
    "ActivationKind": _structs.ACTIVATIONS,
    "AmaxRule": _structs.AMAX_RULES,
    "NormKind": {name.removesuffix("Norm"): value for name, value in _structs.NORMS.items()},
    "DType": {name: getattr(_structs, name) for name in ("F32", "BF16", "E4M3", "E5M2")},
}
STRUCTS = [one for one in vars(_structs).values() if isinstance(one, type) and issubclass(one, ctypes.Structure)]


def claims_about(struct):
    name = struct.__name__
    paths = [NESTED.get(name, {}).get(field, field) for field, _ in struct._fields_]
    members = len({path.partition(".")[0] for path in paths})
    yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
    # A new member may hide in the padding.
    yield f"![]<class T>(T*) {{ return requires {{ T{{{'Anything(), ' * (members + 1)}}}; }}; }}(({name}*)nullptr)"
    for (field, kind), path in zip(struct._fields_, paths, strict=True):
        is_pointer = kind in (ctypes.c_void_p, _structs.OnChunk, _structs.OnLog)
        yield f"offsetof({name}, {path}) == {getattr(struct, field).offset}"
        yield f"sizeof({name}{{}}.{path}) == {ctypes.sizeof(kind)}"
        letter = "p" if is_pointer else "f" if kind is ctypes.c_float else "i"
        yield f"kind_of<decltype({name}{{}}.{path})> == '{letter}'"


def refused(claims):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    source = PRELUDE + "".join(f'static_assert({claim}, "claim {index}.");\n' for index, claim in enumerate(claims))
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'src'}", "-xc++", "-"]
    errors = subprocess.run(command, input=source, text=True, capture_output=True, check=False).stderr
    return [line for line in errors.splitlines() if "error" in line]


def test_the_compiler_agrees():
    claims = [claim for struct in STRUCTS for claim in claims_about(struct)]
    claims += [f"int({enum}::{name.lower()}) == {int(value)}" for enum in ENUMS for name, value in ENUMS[enum].items()]
    for name, parameters in _structs.PARAMETERS.items():
        claims.append(f"sizes(octavo_{name}) == {''.join(str(ctypes.sizeof(kind)) for kind in parameters)}")
    claims.append(f"kPadding == {_structs.PADDING}")
    assert len(STRUCTS) == 12
    assert refused(claims) == []


def test_a_missing_field_would_be_found():
    class NormViews(ctypes.Structure):
        _fields_ = _structs.NormViews._fields_[:-1]

    assert ctypes.sizeof(NormViews) == ctypes.sizeof(_structs.NormViews)
    assert len(refused(list(claims_about(NormViews)))) == 1


def test_they_need_no_pytorch():
    code = "import sys, octavo._structs; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "python", check=True)
