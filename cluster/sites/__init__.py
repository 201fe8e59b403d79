"""Site presets: TOML files of settings that `cluster.site` chooses, and the user's override."""
