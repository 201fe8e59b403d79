"""The containers of generic files, one module for each. All give `Variable`s."""
