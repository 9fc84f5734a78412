"""Keep what a solution shows folded with its code, though JupyterLab unfolds whatever it runs."""

from IPython import get_ipython
from IPython.display import display

# It reaches the outputs of a cell that holds it, while that cell's code is folded. Errors stay.
FOLD = """<style class="companion-solution">
.jp-Cell:has(.jp-InputPlaceholder):has(.companion-solution)
  .jp-OutputArea-child:not(:has([data-mime-type^="application/vnd.jupyter.stderr"],
    [data-mime-type="application/vnd.jupyter.error"])),
.jp-OutputArea-child:has(.companion-solution) { display: none }
</style>"""


def keep_folded() -> None:
    """From now on in this kernel, if there is one."""
    shell = get_ipython()
    if hasattr(shell, "kernel") and _fold not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _fold)


def _fold(_cell: object) -> None:
    # JupyterLab sends a cell's metadata with its code. A batch sends none, and needs no fold.
    request = get_ipython().kernel.get_parent()
    if "solution" in request.get("metadata", {}).get("tags", ()):
        display({"text/html": FOLD}, raw=True)
