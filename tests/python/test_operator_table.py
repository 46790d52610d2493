import runpy
from pathlib import Path

import onnx.defs

from symfuse import _native

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "operator_table.py"))


def test_the_operator_page_is_current():
    assert SCRIPT["PAGE"].read_text() == SCRIPT["page"](), "run scripts/operator_table.py"


def test_each_kernel_of_onnx_runtime_is_supported_or_listed_as_lacking():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    theirs = {(each.domain, each.op_name) for each in get_all_opkernel_def() if each.provider == "CPUExecutionProvider"}
    missing = theirs - {(domain, name) for domain, name, *_ in _native.operators()}
    listed = " ".join(SCRIPT["LACKING"].values()).split()
    assert {f"nchwc.{name}" if domain.endswith("nchwc") else name for domain, name in missing} <= set(listed)


def test_no_operator_is_registered_twice():
    keys = [(domain, name) for domain, name, *_ in _native.operators()]
    assert len(keys) == len(set(keys))


# Of opset 1 alone. A node that has one is refused.
UNKNOWN = {"paddings", "height_scale", "width_scale"}


def test_every_attribute_and_input_that_onnx_runtime_takes_is_known():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    table = {(domain, name): rest for domain, name, _, *rest in _native.operators()}
    schemas = [schema for schema in get_all_operator_schema() if (schema.domain, schema.name) in table]
    assert "com.microsoft" in {schema.domain for schema in schemas}
    for schema in schemas:
        most_inputs, attributes = table[schema.domain, schema.name]
        known = {name for name, (first, last) in attributes.items() if first <= schema.since_version <= last}
        assert known >= set(schema.attributes) - UNKNOWN - {"consumed_inputs"}, (schema.name, schema.since_version)
        assert most_inputs >= schema.max_input or (schema.name, schema.since_version) == ("Tile", 1)


def test_attributes_and_inputs_are_those_of_the_schemas():
    table = {(domain, name): rest for domain, name, _, *rest in _native.operators()}
    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if (schema.domain, schema.name) in table]
    assert schemas
    for schema in schemas:
        most_inputs, attributes = table[schema.domain, schema.name]
        known = {name for name, (first, last) in attributes.items() if first <= schema.since_version <= last}
        assert known == set(schema.attributes) - UNKNOWN - {"consumed_inputs"}, (schema.name, schema.since_version)
        assert most_inputs >= schema.max_input or (schema.name, schema.since_version) == ("Tile", 1)
