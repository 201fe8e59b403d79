"""The module name under which released job scripts start their workers."""
