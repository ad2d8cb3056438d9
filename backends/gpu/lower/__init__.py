"""Lowers the lane dialect, which is C, to flat code that both nvcc and glslc compile.

GLSL has no pointers, so this package interprets each kernel at build time, and inlines every call. It evaluates
whatever is constant, including pointers and formats, and emits code only for what depends on the data.
docs/internals/kernels.md lists the C that it accepts.
"""
