"""A MkDocs hook that fills in the reference page from the catalog."""

import inspect

import docstring_parser

from napari_segscope import catalog


def _parameter_rows(entry):
    yield "| Parameter | Default | Meaning |\n|---|---|---|"
    for each in entry.parameters.values():
        default = "required" if each.required else f"`{each.default!r}`"
        words = each.words if each.is_setting else []
        choices = f" One of {', '.join(f'`{word}`' for word in words)}." if words else ""
        text = (each.description + choices).replace("|", r"\|")
        yield f"| `{each.name}` | {default} | {text} |"


def _entry(entry):
    docs = docstring_parser.parse(inspect.getdoc(entry.function), docstring_parser.Style.NUMPYDOC)
    parts = [f"### `{entry.package}.{entry.name}`", f"Widget: **{entry.title}**. {entry.summary}"]
    if isinstance(entry, catalog.Metric):
        better = "higher" if entry.higher_is_better else "lower"
        parts.append(f"From {entry.bounds[0]} to {entry.bounds[1]}; {better} is better.")
    parts += [docs.long_description or "", "\n".join(_parameter_rows(entry))]
    parts += [f"Source: {each.description}" for each in docs.meta if each.args == ["references"]]
    return "\n\n".join(parts)


def reference():
    groups = {}
    for entry in catalog.FUNCTIONS:
        groups.setdefault(entry.group, []).append(entry)
    sections = (f"## {name}\n\n" + "\n\n".join(map(_entry, each)) for name, each in groups.items())
    return "\n\n".join(sections)


def on_page_markdown(markdown, **_):
    if "<!-- reference -->" in markdown:
        return markdown.replace("<!-- reference -->", reference())
    return markdown
