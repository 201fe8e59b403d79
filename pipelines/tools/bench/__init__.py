"""The capacity test: each stage alone and all together, on a cluster that is given."""
