"""A reply as rendered Markdown, in the theme's colours. Slow: use it off the event loop."""

import io
from collections.abc import Iterator

from markdown_it import MarkdownIt
from rich.console import Console
from rich.markdown import Markdown
from rich.style import Style
from rich.syntax import ANSISyntaxTheme
from rich.theme import Theme

from playground.core.text import printable
from playground.tui.bar import Piece
from playground.tui.blocks import StyledBlock
from playground.tui.look import Look


class _CodeTheme(ANSISyntaxTheme):
    def __init__(self, look: Look) -> None:
        super().__init__(
            {
                (): look.text,
                ("Comment",): look.reasoning,
                ("Keyword",): look.primary,
                ("Name", "Tag"): look.primary,
                ("Name", "Builtin"): look.warning,
                ("Name", "Function"): look.strong,
                ("Name", "Class"): look.strong,
                ("Literal", "String"): look.success,
                ("Literal", "Number"): look.warning,
                ("Generic", "Inserted"): look.success,
                ("Generic", "Deleted"): look.error,
            }
        )
        self._background_style = look.text


def render_markdown(text: str, width: int, look: Look) -> StyledBlock:
    markdown = Markdown("", code_theme=_CodeTheme(look.raised), hyperlinks=False)  # type: ignore[arg-type]
    # Rich would drop whatever looks like HTML.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    markdown.parsed = parser.parse(printable(text))
    heading = look.primary + Style(bold=True)
    styles = {
        **{f"h{level}": heading if level < 3 else look.strong for level in range(1, 7)},
        **dict.fromkeys(("item.bullet", "item.number", "link", "table.header"), look.primary),
        **dict.fromkeys(("block_quote", "hr", "link_url", "table.border"), look.muted),
        "list": look.text,
        "code": look.raised.warning,
        "code_block": look.raised.text,
    }
    theme = Theme({f"markdown.{name}": style for name, style in styles.items()})
    console = Console(file=io.StringIO(), width=max(4, width), theme=theme, legacy_windows=False)

    def pieces() -> Iterator[Piece]:
        for row, line in enumerate(console.render_lines(markdown, pad=False)):
            yield Piece("\n" * bool(row), look.text)
            for part, style, _ in line:
                yield Piece(part, look.text + style.clear_meta_and_links() if style else look.text)

    return StyledBlock(list(pieces()), width)
