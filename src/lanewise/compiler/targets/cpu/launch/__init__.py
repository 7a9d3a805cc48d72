"""The code around a kernel's body: parameters, work-item loops, scratch and failure reports."""
