"""Kernels, launches and other libraries' arrays: this joins the compiler to the runtime."""
