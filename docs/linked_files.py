"""An mdbook preprocessor that adds to the book each file or folder outside docs/ that a page links to.

So the same links work in the repository and in the book.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
# A code block matches too, so that what looks like a link inside it is skipped.
LINK = re.compile(r"^```.*?^```$|\]\((?!\w+:)([^)#\s]+)", re.MULTILINE | re.DOTALL)


def path_in_book(path: Path) -> Path:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS)
    return Path("files", str(path.relative_to(ROOT)).removesuffix(".md") + ".md")


def as_markdown(path: Path) -> str:
    title = f"# `{path.relative_to(ROOT)}`"
    if path.is_dir():
        names = sorted(entry.name for entry in path.iterdir() if entry.name != "target")
        return "\n".join([title, *(f"- `{name}`" for name in names)])
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    return f"{title}\n````{path.suffix[1:] or 'text'}\n{text}````"


def redirect_links(text: str, page: Path, linked: list[Path]) -> str:
    """Points the links of `page` into the book, and appends to `linked` the targets that are new."""

    def redirect(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        target = (page.parent / match[1]).resolve(strict=True)
        if not target.is_relative_to(DOCS) and target not in linked:
            linked.append(target)
        return "](" + Path(os.path.relpath(path_in_book(target), path_in_book(page).parent)).as_posix()

    return LINK.sub(redirect, text)


def chapter(name: str, path: Path, content: str, children: list[Any]) -> dict[str, Any]:
    fields = {"name": name, "content": content, "path": path.as_posix(), "source_path": path.as_posix()}
    return {"Chapter": {**fields, "sub_items": children, "parent_names": []}}


def main() -> None:
    _context, book = json.load(sys.stdin.buffer)
    linked: list[Path] = []
    for item in book["items"]:
        if isinstance(item, dict) and (page := item.get("Chapter")):
            page["content"] = redirect_links(page["content"], DOCS / page["source_path"], linked)

    files = {}
    for path in linked:  # It grows as Markdown files link to others.
        text = as_markdown(path)
        files[path] = redirect_links(text, path, linked) if path.suffix == ".md" else text
    children = [chapter(str(path.relative_to(ROOT)), path_in_book(path), files[path], []) for path in sorted(files)]
    introduction = "# Linked files\nThe files of the repository that the manual links to."
    book["items"].append(chapter("Linked files", Path("files/index.md"), introduction, children))
    json.dump(book, sys.stdout)


# mdbook first asks whether a renderer is supported. All are.
if sys.argv[1:2] != ["supports"]:
    main()
