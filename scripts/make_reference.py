"""Writes the manual's reference tables from the code: recipe keys and the Python interface."""

import inspect
import json
import textwrap
from pathlib import Path

import robustc
from robustc.recipe.problems import sections
from robustc.recipe.schema import Recipe, Teacher

ROOT = Path(__file__).parents[1]
MARK = "<!-- The rest is written by scripts/make_reference.py. -->\n"
USUAL = ["data.source", "data.unlabelled", "data.fit", "data.light", "threat.eps", "teacher.arch", "student.arch"]
USUAL += ["student.weights", "student.input_size", "method.name", "train.epochs", "train.minutes"]


def rows(model, prefix=""):
    for key, field in model.model_fields.items():
        if model is Recipe and key in sections() and key != "method":
            yield from rows(sections()[key], f"{key}.")
        elif model is not Teacher or key in Teacher.__annotations__:
            default = "" if field.is_required() or field.default_factory else json.dumps(field.default).strip('"')
            name = "method.name" if key == "method" else prefix + key
            yield f"| `{name}` | {default} | {' '.join(field.description.split())} |\n"


def recipe_keys():
    every = {row.split("`")[1]: row for row in rows(Recipe)}
    tables = {"The keys that people change": [every.pop(key) for key in USUAL], "The other keys": every.values()}
    heading = "| Key | Default | Meaning |\n|---|---|---|\n"
    return "\n".join(f"## {title}\n\n{heading}{''.join(table)}" for title, table in tables.items())


def python_interface():
    public = {name: getattr(robustc, name) for name in robustc.__all__}
    public |= {f"Predictor.{name}": getattr(robustc.Predictor, name) for name in ("predict", "logits")}
    parts = []
    for name, thing in sorted(public.items(), key=lambda item: (item[0].endswith("Error"), item[0].swapcase())):
        call = ""
        if not name.endswith("Error"):
            given = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
            signature = inspect.Signature([each for each in given if each.name != "self"])
            call = "```text\n" + textwrap.fill(f"{name}{signature}", 80, subsequent_indent="    ") + "\n```\n\n"
        parts.append(f"## `{name}`\n\n{call}{inspect.getdoc(thing)}\n")
    return "\n".join(parts)


def pages():
    for name, written in (("recipes", recipe_keys), ("python", python_interface)):
        page = ROOT / f"docs/{name}.md"
        yield page, f"{page.read_text().partition(MARK)[0]}{MARK}\n{written()}"


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)
