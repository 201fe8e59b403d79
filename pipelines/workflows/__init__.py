"""What the commands do: run, watch, send, relay, forward and inspect."""
