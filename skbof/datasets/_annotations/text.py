"""Parsing of text, JSON and XML files, with the source locations that error messages give."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

type JsonObject = dict[str, Any]

# An XML declaration that is readable as ASCII is not in UTF-16 or UTF-32, whatever it declares.
_DECLARED_ENCODING = re.compile(
    rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf-?(?:16|32))([-\w.]+)""", re.I
)
_LOCATION_ATTRIBUTE = "source location"  # No XML attribute name contains a space.
_UNIQUE_JSON_KEYS = "images", "annotations", "shapes", "bbox"


def read_text(path: Path) -> str:
    """Decode a file. Invalid bytes become U+FFFD, which is an error only in a parsed value."""
    content = path.read_bytes()
    declaration = _DECLARED_ENCODING.match(content)
    encoding = declaration[1].decode() if declaration else json.detect_encoding(content)
    try:
        return content.decode(encoding, "replace")
    except LookupError:
        raise ValueError(f"{path} has the unknown encoding {encoding}. Save it as UTF-8.") from None


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location and the text of each line that is not blank or a comment."""
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if (text := line.strip()) and not text.startswith("# "):
            yield f"{path}, line {line_number}", text


def read_json(path: Path, object_hook: Callable[[JsonObject], JsonObject] = dict) -> Any:
    """Parse JSON, with its keys in lower case."""

    def build_object(pairs: list[tuple[str, object]]) -> JsonObject:
        entry = {key.lower(): value for key, value in pairs}
        if len(entry) < len(pairs):
            for key, value in pairs:
                if key in _UNIQUE_JSON_KEYS and value != entry[key]:
                    raise ValueError(f'an object has the key "{key}" twice')
        return object_hook(entry)

    try:
        return json.loads(read_text(path), object_pairs_hook=build_object)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from error


def iterate_entries(path: Path, name: str, entries: object) -> Iterator[tuple[str, JsonObject]]:
    """Return the location and the value of each object in the JSON array ``name``."""
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError(f'{path}: "{name}" must be a list of objects, but is {entries!r:.50}.')
    prefix = f"{path}, {name}"
    return ((f"{prefix}[{index}]", entry) for index, entry in enumerate(entries))


def get_json_text(entry: JsonObject, key: str, location: str) -> str:
    """Return a required text value. The number 7.0 gives "7"."""
    value = entry.get(key)
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError(f"{location}: {key} is missing.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def get_json_id(entry: JsonObject, key: str, location: str) -> str:
    """Return an id as text. Programs write the same id as 7, 7.0, "7" or "7.0"."""
    if type(value := entry.get(key)) is int:
        return str(value)
    return get_json_text(entry, key, location).removesuffix(".0")


def read_xml(path: Path) -> Element:
    """Parse XML, with its names in lower case. Raise ``ValueError`` on an entity declaration."""
    text = read_text(path)
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    location_prefix = f"{path}, line "
    body = text.lstrip()
    skipped_line_count = text.count("\n", 0, len(text) - len(body))

    def format_location() -> str:
        return f"{location_prefix}{parser.CurrentLineNumber + skipped_line_count}"

    def normalize_name(name: str) -> str:
        return name.rpartition(":")[2].lower()

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        if attributes:
            attributes = {normalize_name(name): value.strip() for name, value in attributes.items()}
        attributes[_LOCATION_ATTRIBUTE] = format_location()
        builder.start(normalize_name(tag), attributes)

    def reject_entity(name: str, *_: object) -> None:
        raise ValueError(
            f"{format_location()}: the entity {name} is not expanded. Replace it with its text."
        )

    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda tag: builder.end(normalize_name(tag))
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = reject_entity
    parser.SkippedEntityHandler = reject_entity
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        raise ValueError(f"{format_location()} is not valid XML: {reason}.") from error
    return builder.close()


def get_location(element: Element) -> str:
    """Return the file and the line of an element."""
    return element.attrib[_LOCATION_ATTRIBUTE]


def get_child_text(element: Element, child_path: str) -> str | None:
    """Return the text of an element's child, or None if it has none."""
    return element.findtext(child_path, "").strip() or None
