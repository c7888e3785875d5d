"""Build the site from pages that are written for GitHub.

Formulas become MathML, which browsers draw with no script. A link to a source file that has a
function's name as its title becomes that function's source. Other links out of docs/ become text.
Folded answers are marked as holding Markdown, which GitHub takes for granted.
"""

import ast
import re
from pathlib import Path

from latex2mathml.converter import convert

FORMULA = re.compile(r"```math\n(.*?)\n```|\$`(.*?)`\$", re.DOTALL)
LINK = re.compile(r'(?<!!)\[([^\]]+)\]\((\.\./[^ )]+)(?: "(\w+)")?\)')


def on_page_markdown(markdown, page, config, **_):
    page.formulas = []

    def formula(match):
        page.formulas.append(
            convert(match[1] or match[2], display="block" if match[1] else "inline")
        )
        return f"FORMULA{len(page.formulas) - 1}X"

    def link(match):
        path = (Path(page.file.abs_src_path).parent / match[2]).resolve()
        if path.is_relative_to(config["docs_dir"]):
            return match[0]
        source = path.read_text(encoding="utf-8")  # so a dead link stops the build
        if not match[3]:
            return match[1]
        (function,) = (
            node for node in ast.parse(source).body if getattr(node, "name", "") == match[3]
        )
        first = min(node.lineno for node in [function, *function.decorator_list])
        return "\n".join(["```python", *source.split("\n")[first - 1 : function.end_lineno], "```"])

    markdown = markdown.replace("<details>", '<details markdown="1">')
    return LINK.sub(link, FORMULA.sub(formula, markdown))


def on_page_content(html, page, **_):
    return re.sub(r"FORMULA(\d+)X", lambda match: page.formulas[int(match[1])], html)
