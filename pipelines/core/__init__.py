"""The terms that every other package uses: errors, channels, timelines and chunks."""
