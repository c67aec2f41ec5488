"""A MkDocs hook that gives each example a page, and points links to its file at that page."""

import ast
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

EXAMPLES = sorted(Path(__file__).parents[1].glob("examples/*.py"))


def page_of(example: Path) -> str:
    """The example's docstring as text, and the rest as code."""
    source = example.read_text()
    module = ast.parse(source)
    code = "\n".join(source.splitlines()[module.body[0].end_lineno :]).strip()
    text = ast.get_docstring(module)
    block = f'````python title="docs/examples/{example.name}"\n{code}\n````'
    return f"# {example.name}\n\n{text}\n\n{block}\n"


def on_config(config: MkDocsConfig) -> None:
    config["nav"].append({"Examples": [f"examples/{path.stem}.md" for path in EXAMPLES]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    for path in EXAMPLES:
        files.append(File.generated(config, f"examples/{path.stem}.md", content=page_of(path)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"\]\((examples/\w+)\.py\)", r"](\1.md)", markdown)
