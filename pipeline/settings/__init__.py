"""Every setting, and the presets that fill them in."""
