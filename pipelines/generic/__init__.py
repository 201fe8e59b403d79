"""Self-describing files of any diagnostic: one module a container, all giving `Variable`s."""
