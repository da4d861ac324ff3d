"""Taking off what models put around an answer: Markdown, quotes, LaTeX, labels and full stops."""

import regex

_MOST_LAYERS = 16
_NAMED = r"(?:(?:the|my) )?(?:(?:final|correct|right|best|short) )?"
_LABELS = (
    "answer|result|output|response|solution|option|choice|label|category|class|classification"
    "|sentiment|verdict|translation"
)


def _layers(*patterns: str) -> list[regex.Pattern[str]]:
    return [regex.compile(each, regex.DOTALL | regex.IGNORECASE) for each in patterns]


_TYPESETTING = _layers(
    r"(.*[^\s.])[.。।]",
    r"```(?:[\w+#-]*\n)?(.+)```",
    r"`([^`]+)`",
    r"\*\*(.+)\*\*",
    r"\$(.+)\$",
    r"\\\((.+)\\\)",
    r"\\\[(.+)\\\]",
    r"\\(?:boxed|fbox|text|textbf|mathrm|mathbf)\{(.+)\}",
)
# A person who puts one of these into an expected answer may well mean it.
_DRESS = _layers(
    r"¡?(.*[^\s\d!]) ?!+",  # 5! is 120
    r"(.*[^\s,]),",
    r"(.*\p{L})\.\.\.",
    r"(.*\w[.!]?) ?[✅✓✔👍😊😀🙂🎉]",
    r'"(.+)"',
    r"'(.+)'",
    r"«(.+)»",
    r"[「『](.+)[」』]",
    r"\*(.+)\*",
    r"(?!(?-i:__[a-z_]+__)$)_(.+)_",  # __init__ is a name
    r"<(?:answer|b|strong|em|code)>(.+)</\w+>",
    r"[(\[](\p{L}[\p{L} ]*)[)\]]",
    r"(\p{L})\)",
    r"(?:#{1,6}|[-*•>]) (?=[\p{L}*\"`])(.+)",  # before a number, - and > may be signs
    rf"\**{_NAMED}(?:{_LABELS})\**(?: is\b:?| ?:| -(?= \p{{L}}))(?:\*\*(?=\s))?(.+)",
    r"(?:答案|回答)(?:是:?|:)(.+)",
    r"(?:option|choice) (\(?\w\)?)",
    r"(?:\(?[a-h]\)|a:|(?-i:[A-H]\.(?= \p{Lu}))) (.+)",
)
_ANSWER_FOLLOWS = regex.compile(
    r"(?:(?<=^|[\n.,!?*#] ?|\b(?:so|thus|hence|therefore|and|I think|I believe) )"
    rf"{_NAMED}answer(?: to (?:this|the|your) \w+)?\**(?: is\b:?|:)(?:\*\*(?=\s))?"
    r"|^\**(?:sentiment|verdict|category|label|classification)\**:(?:\*\*(?=\s))?"
    r'|"(?:final_)?answer": ?|^#### (?=[-$\d])|答案是?:?|<answer>)',
    regex.IGNORECASE | regex.MULTILINE,
)
_BOXED = regex.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}")
_RETRACTS = regex.compile(
    r"(?<=^|[\n.,;!?(-] ?)(?:wait|actually|but|however|or|although|unless|maybe|perhaps|sorry|oops"
    r"|correction|I mean|just kidding|on second thought)\b",
    regex.IGNORECASE,
)


def undressed(text: str, only_typesetting: bool = False) -> list[str]:
    """Return a plain text, and then what is left of it as each layer comes off."""
    layers = _TYPESETTING if only_typesetting else _TYPESETTING + _DRESS
    forms = [text.strip()]
    while len(forms) <= _MOST_LAYERS:
        found = next(filter(None, (layer.fullmatch(forms[-1]) for layer in layers)), None)
        if not (found and found[1].strip()):
            break
        forms.append(found[1].strip())
    return forms


def marked_answers(text: str) -> list[str]:
    r"""Return what is in each \boxed{}, then all that follows each later "Answer:" or its like."""
    *boxed, rest = _BOXED.split(text)
    marked = [each.partition("</answer>")[0].strip() for each in _ANSWER_FOLLOWS.split(rest)[1:]]
    # In **Answer: B**, the bold began before the mark.
    marked = [each.replace("**", "", each.count("**") % 2) for each in marked]
    return [each.strip() for each in boxed[1::2]] + marked


def retracts(text: str) -> bool:
    """Return whether what follows an answer may take it back, as "Wait" and "but" do."""
    return bool(_RETRACTS.search(text))
