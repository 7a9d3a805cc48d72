"""DLPack, the CUDA array interface and PyTorch."""
