import runpy
from pathlib import Path

from symfuse import _native


def test_the_operator_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "operator_table.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/operator_table.py"


def test_no_operator_is_registered_twice():
    keys = [(domain, name) for domain, name, _ in _native.operators()]
    assert len(keys) == len(set(keys))
