"""The algorithms that find the nearest visual word. `skbof.encoding._nearest` selects one."""
