"""What every live source shares, whatever carries it: the interface, and the way into a store."""
