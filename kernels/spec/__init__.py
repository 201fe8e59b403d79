"""What is to be computed: segments, pairs and packing."""
