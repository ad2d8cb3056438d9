"""Lowers the lane dialect, which is C, to flat code that both nvcc and glslc compile.

GLSL has no pointers. So this runs a kernel at build time, with every call inlined: whatever is constant, pointers and
formats included, is worked out here, and only what depends on the data is written down. docs/internals/kernels.md lists
the C that it takes.
"""
