"""Site presets: TOML files of settings, which `cluster.site` lays under the user's own."""
