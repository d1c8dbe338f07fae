"""What `import transformer_engine_torch` gives. Megatron names a dtype from it as it loads; there are no kernels."""

import enum

DType = enum.Enum("DType", "kByte kInt32 kFloat32 kFloat16 kBFloat16 kFloat8E4M3 kFloat8E5M2")
