"""Kernels, launches and other libraries' arrays: what joins the compiler to the runtime."""
