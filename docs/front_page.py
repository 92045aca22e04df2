"""Gives MkDocs the README as the site's front page."""

from pathlib import Path

from mkdocs.structure.files import File


def on_files(files, config):
    readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files
