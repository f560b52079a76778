"""Escaping of users' text, so that each format shows it literally and on one line."""

import re

# Control characters, line separators, and what stands in for a file name's undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Up to the mark that would make a line of Markdown a heading, a list or a rule.
_STARTS_A_BLOCK = re.compile(r"^((?=#|[-+](?: |$)|[-= ]+$)|\d+(?=[.)](?: |$)))")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, the \\ before it would take these as its own.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def escape_terminal(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def escape_markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", escape_terminal(text).strip(" "))
    return _STARTS_A_BLOCK.sub(r"\1\\", escaped)


def escape_latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in escape_terminal(text))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would be set as a dash


def escape_csv(text: str) -> str:
    """Keep a spreadsheet from running the cell as a formula. Quoting is left to `csv.writer`."""
    text = escape_terminal(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
