"""What the pair statistics are built from: their declaration, the cross-spectrum and the loops."""
