"""The input layer: converts every supported image input to validated stacks for the kernels."""
