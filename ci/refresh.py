"""Make each chapter's .ipynb from its .py, executed at the laptop profile.

The two are not paired: jupytext's pairing trusts file times, which git resets.
"""

import ast
import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

import click
from nbformat import NotebookNode, writes

from companion.book.home import resources
from companion.book.publish import chapters
from companion.book.publish.running import execute
from companion.book.settings import NAMES
from companion.system.cache import cache_dir

LIMIT = 1_000_000  # bytes


@click.command(help=__doc__)
@click.argument("names", metavar="[CHAPTER]...", nargs=-1)
@click.option("--no-run", is_flag=True, help="Keep the outputs, if only prose or comments changed.")
def main(names: tuple[str, ...], no_run: bool) -> None:
    for name in set(NAMES) - {"device", "output"}:
        os.environ.pop(f"COMPANION_{name.upper()}", None)
    for path in chapters.find(names):
        notebook, target = chapters.read(path.with_suffix(".py")), path.with_suffix(".ipynb")
        if not no_run:
            copy_outputs(run(path.with_suffix(".py")), notebook)
        elif target.exists() and code(chapters.read(target)) == code(notebook):
            copy_outputs(chapters.read(target), notebook)
        else:
            click.echo(f"{target.name} has new code, so no outputs: refresh it without --no-run.")
        for index, cell in enumerate(notebook.cells):
            cell.id = f"cell-{index}"  # random ids would change every cell in every diff
        chapters.stand_alone(notebook)
        notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
        size = len(writes(notebook).encode())
        if size >= LIMIT:
            raise click.ClickException(
                f"{target.name} would be {size / 1e6:.2f} MB, over the limit of 1 MB. "
                "Give it smaller figures, or its sliders fewer values."
            )
        chapters.write(notebook, target)
        click.echo(f"{target.name}: {size / 1e3:.0f} KB")


def run(source: Path) -> NotebookNode:
    """Execute a chapter in a scratch folder, which is kept for its traceback if it fails."""
    notebook, folder = chapters.read(source), Path(tempfile.mkdtemp(prefix="refresh-"))
    with contextlib.chdir(folder):
        executed = execute(notebook, folder / f"{source.stem}.ipynb", {})
    shutil.rmtree(folder)
    return executed


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def code(notebook: NotebookNode) -> list[str]:
    """What the code cells do, without their comments and layout."""
    return [ast.dump(ast.parse(cell.source)) for cell in code_cells(notebook)]


def copy_outputs(executed: NotebookNode, notebook: NotebookNode) -> None:
    """Take over the results alone: no timings, no stderr and none of this machine's paths."""
    for old, new in zip(code_cells(executed), code_cells(notebook), strict=True):
        new.execution_count = old.execution_count
        for output in old.outputs:
            if output.get("name") == "stderr" or output.get("data") == {}:
                continue
            if output.output_type == "stream":
                output.text = without_paths(output.text)
                if new.outputs and new.outputs[-1].output_type == "stream":
                    new.outputs[-1].text += output.text  # timing decides where a stream is cut
                    continue
            for mime, content in output.get("data", {}).items():
                if mime.startswith("text/"):
                    output.data[mime] = without_paths(content)
            new.outputs.append(output)


def without_paths(text: str) -> str:
    for folder, name in [
        (cache_dir(), "$COMPANION_CACHE"),
        (resources(), "."),
        (Path(tempfile.gettempdir()), "$TMPDIR"),
        (Path.home(), "~"),
    ]:
        # A path starts a word. Within one, it is chance in the base64 of a picture.
        text = re.sub(rf"(?<![\w+/]){re.escape(str(folder))}\b", name, text)
    return text


if __name__ == "__main__":
    main()
