"""MkDocs hooks that gather the site's pages, and fill the API page from the docstrings."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
PUBLISHED = ["*.md", "LICENSE", "NOTICE", "docs/**/*.*", "models/*.*", "notebooks/[!.]*.*"]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Give the site the repository's layout, so that the same links work in both."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    found = [path for pattern in PUBLISHED for path in ROOT.glob(pattern)]
    paths = sorted(path.relative_to(ROOT).as_posix() for path in found)
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files(theme + ours)


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Add every public name to the API page."""
    if page.file.src_uri != "docs/api.md":
        return markdown
    return "\n\n".join([markdown, *(part for name in _public_modules() for part in _section(name))])


def _public_modules() -> list[str]:
    """A module is public if it has `__all__`. Outer modules come first."""
    sources = (ROOT / "bdl_pymc").rglob("*.py")
    paths = [path for path in sources if "__all__" in path.read_text(encoding="utf-8")]
    dotted = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    names = [name.removesuffix(".__init__") for name in dotted]
    return sorted(names, key=lambda name: (name.count("."), name))


def _section(module_name: str) -> Iterator[str]:
    module = importlib.import_module(module_name)
    yield f"## {module_name}"
    yield inspect.getdoc(module) or ""
    for name in module.__all__:
        item = getattr(module, name)
        if inspect.ismodule(item):
            continue
        if not _has_example(item):
            raise ValueError(f"{module_name}.{name} is public, so its docstring needs an example.")
        # A class's methods for users are those with an example. The rest serve the package.
        members = [key for key in vars(item) if _has_example(getattr(item, key))]
        yield f"::: {item.__module__}.{name}\n    options:\n      members: {members}"


def _has_example(item: object) -> bool:
    return ">>>" in (item.__doc__ or "")
