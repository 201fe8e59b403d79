"""The operating system: child processes, durable files, cores and memory."""
