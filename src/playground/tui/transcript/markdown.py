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
from playground.tui.bar import Span
from playground.tui.themes import Styles
from playground.tui.transcript.blocks import StyledBlock


class _CodeTheme(ANSISyntaxTheme):
    def __init__(self, styles: Styles) -> None:
        super().__init__(
            {
                (): styles.text,
                ("Comment",): styles.reasoning,
                ("Keyword",): styles.primary,
                ("Name", "Tag"): styles.primary,
                ("Name", "Builtin"): styles.warning,
                ("Name", "Function"): styles.strong,
                ("Name", "Class"): styles.strong,
                ("Literal", "String"): styles.success,
                ("Literal", "Number"): styles.warning,
                ("Generic", "Inserted"): styles.success,
                ("Generic", "Deleted"): styles.error,
            }
        )
        self._background_style = styles.text


def render_markdown(text: str, width: int, styles: Styles) -> StyledBlock:
    markdown = Markdown("", code_theme=_CodeTheme(styles.raised), hyperlinks=False)  # type: ignore[arg-type]
    # Rich would drop whatever looks like HTML.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    markdown.parsed = parser.parse(printable(text))
    heading = styles.primary + Style(bold=True)
    by_element = {
        **{f"h{level}": heading if level < 3 else styles.strong for level in range(1, 7)},
        **dict.fromkeys(("item.bullet", "item.number", "link", "table.header"), styles.primary),
        **dict.fromkeys(("block_quote", "hr", "link_url", "table.border"), styles.muted),
        "list": styles.text,
        "code": styles.raised.warning,
        "code_block": styles.raised.text,
    }
    theme = Theme({f"markdown.{name}": style for name, style in by_element.items()})
    console = Console(file=io.StringIO(), width=max(4, width), theme=theme, legacy_windows=False)

    def spans() -> Iterator[Span]:
        for row, line in enumerate(console.render_lines(markdown, pad=False)):
            yield Span("\n" if row else "", styles.text)
            for part, style, _ in line:
                yield Span(
                    part, styles.text + style.clear_meta_and_links() if style else styles.text
                )

    return StyledBlock(list(spans()), width)
