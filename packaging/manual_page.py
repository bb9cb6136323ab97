#!/usr/bin/env python3
"""Prints a manual page, made of pages of docs/ and of the command's own help."""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

PAGES = ["gleaner(1)", "libgleaner(8)"]
FOR_DEVELOPERS = ["Adding an option"]


def literal(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return r"\&" + re.sub(r"[^\x00-\x7f]", lambda found: rf"\[u{ord(found[0]):04X}]", text)


def inline(text: str) -> str:
    text = re.sub(r"\[((?:`[^`]*`|[^][`])+)\]\([^)]*\)", r"\1", " ".join(text.split()))
    return re.sub(r"`([^`]+)`|\*\*(.+?)\*\*",
                  lambda found: rf"\fB{(found[1] or found[2]).replace('`', '')}\fR", literal(text))


def table(lines: list[str]) -> Iterator[str]:
    """As a list, since a terminal is too narrow for columns of sentences."""
    head, _, *rows = (
        [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in lines)
    for term, *cells in rows:
        labelled = [cell if len(cells) == 1 else f"{label}: {cell}"
                    for label, cell in zip(head[1:], cells) if cell]
        yield f".TP\n{inline(term)}\n" + "\n.br\n".join(map(inline, labelled))


def from_markdown(text: str) -> Iterator[str]:
    for title in FOR_DEVELOPERS:
        text = re.sub(rf"(?ms)^## {title}\n.*?(?=^## |\Z)", "", text)
    for block in re.split(r"\n{2,}", text.strip()):
        lines = block.splitlines()
        if heading := re.fullmatch(r"(#+) (.*)", block):
            words = heading[2].replace("`", "")
            yield f".SH {literal(words.upper())}" if heading[1] == "#" else f".SS {literal(words)}"
        elif block.startswith("|"):
            yield from table(lines)
        elif block.startswith("    "):
            yield "\n".join([".IP", ".EX", *(literal(line[4:]) for line in lines), ".EE"])
        elif re.match(r"(-|\d+\.) ", block):
            parts = re.split(r"(?m)^(-|\d+\.) ", block)
            for mark, item in zip(parts[1::2], parts[2::2]):
                yield f".IP {literal(mark)} 3\n{inline(item)}"
        else:
            yield f".PP\n{inline(block)}"


def help_of(*command: str) -> tuple[str, str, dict[str, dict[str, str]]]:
    """The summary, the usage, and each group's entries with their descriptions."""
    text = subprocess.check_output([*command, "--help"], text=True)
    summary, usage, rest = re.split(r"(?m)^Usage: (.*)$", text)
    groups = {}
    for title, body in re.findall(r"(?m)^(\S.*):\n((?:  .*\n)+)", rest):
        entries = (re.split(r"\s{2,}", entry, maxsplit=1)
                   for entry in re.split(r"\n  (?=\S)", body.strip()))
        groups[title] = {entry[0]: " ".join(entry[1:]) for entry in entries}
    return summary, usage, groups


def from_help(command: str) -> Iterator[str]:
    helps = {name: help_of(command, name) for name in help_of(command)[2]["Subcommands"]}
    yield ".SH SYNOPSIS"
    yield "\n.br\n".join(literal(usage) for _, usage, _ in helps.values())
    yield ".SH COMMANDS AND OPTIONS"
    described = set()
    for name, (summary, _, groups) in helps.items():
        yield f".SS gleaner {name}\n{inline(summary)}"
        for title, entries in groups.items():
            if str(entries) in described and len(entries) > 1:
                yield f".PP\n{inline(title)}: as above."
                continue
            described.add(str(entries))
            yield from (f".TP\n.B {literal(term)}\n{inline(meaning)}"
                        for term, meaning in entries.items() if "--help" not in term)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("name", "section", "version", "summary"):
        parser.add_argument(name)
    parser.add_argument("pages", type=Path, nargs="+")
    parser.add_argument("--command", type=Path)
    page = parser.parse_args()
    print(f'.TH {page.name.upper()} {page.section} "" "gleaner {page.version}"\n.nh\n.ad l')
    print(f".SH NAME\n{page.name} \\- {page.summary}")
    if page.command:
        print(*from_help(str(page.command.resolve())), sep="\n")
    for path in page.pages:
        print(*from_markdown(path.read_text(encoding="utf-8")), sep="\n")
    others = [other for other in PAGES if other != f"{page.name}({page.section})"]
    print(f".SH SEE ALSO\n{', '.join(others)}, and the whole manual in share/doc/gleaner.")


if __name__ == "__main__":
    main()
