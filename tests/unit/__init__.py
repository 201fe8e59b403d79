"""Tests that start no cluster, and take under a minute together."""
