"""The synthetic shot, and the tools that measure speed."""
