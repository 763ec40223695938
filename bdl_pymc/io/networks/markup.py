"""XML, parsed safely and with the line of each element."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.files import error_at
from bdl_pymc.io.networks.draft import MAX_NESTING


@dataclass
class Element:
    tag: str  # in lower case, like the names of the attributes
    attributes: dict[str, str]
    line: int
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def one(self, tag: str, owner: str) -> "Element":
        found = self.all(tag)
        if len(found) != 1:
            raise BDLError(f"{owner} needs one <{tag}> element, but has {len(found)}.")
        return found[0]


class _Builder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.open = [Element("", {}, 0)]
        self.parser = DefusedXMLParser(target=self)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self.open) > MAX_NESTING:
            raise TooLargeError(f"{self.path} is nested deeper than the limit of {MAX_NESTING}.")
        named = {name.lower(): value for name, value in attributes.items()}
        element = Element(tag.split("}")[-1].lower(), named, self.parser.parser.CurrentLineNumber)
        self.open[-1].children.append(element)
        self.open.append(element)

    def end(self, tag: str) -> None:
        self.open.pop()

    def data(self, text: str) -> None:
        self.open[-1].pieces.append(text)

    def close(self) -> Element:
        return self.open[0].children[0]


def parse(content: str | bytes, path: Path, root: str) -> Element:
    """Return the root element. Bytes are decoded as the file declares."""
    parser = _Builder(path).parser
    try:
        parser.feed(content)
        element = parser.close()
    except DefusedXmlException:
        raise error_at(path, None, "XML that declares entities is not read.") from None
    except (ParseError, ValueError, LookupError) as error:
        line = getattr(error, "position", [None])[0]
        raise error_at(path, line, f"This is not well-formed XML: {error}.") from None
    if element.tag != root:
        raise error_at(
            path,
            element.line,
            f"The root element is <{element.tag}>, not <{root}>. XMLBIF has the extension "
            ".xmlbif or .xml, and GeNIe's format .xdsl.",
        )
    return element


def add(
    parent: ElementTree.Element, tag: str, text: str | None = None, **attributes: str
) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, attrib=attributes)
    element.text = text
    return element


def document(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
