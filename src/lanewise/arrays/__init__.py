"""`Array` and `Buffer`, and the functions that make and copy them."""
