"""Rewrite the tables at the end of docs/settings.md from the settings' declarations."""

from pathlib import Path

from stackfold.cli.parser import settings_tables

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

if __name__ == "__main__":
    introduction = PAGE.read_text(encoding="utf-8").partition("\n### ")[0]
    PAGE.write_text(f"{introduction}\n{settings_tables()}\n", encoding="utf-8", newline="\n")
