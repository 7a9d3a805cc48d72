"""Values across the SIMD lanes: vectors, masks, affine values and variables."""
