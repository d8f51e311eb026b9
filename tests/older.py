"""Skips, each with its reason, for what the older versions of onnx and onnxruntime cannot judge.

With the versions in `CURRENT` or later ones, nothing here skips a test.
"""

import re
from importlib.metadata import version

import pytest
from packaging.version import Version

CURRENT = {"onnx": "1.24", "onnxruntime": "1.32"}
SAME_RESIZE = "it sizes a Resize as onnxruntime does, so nothing is disputed"

#: The start of a test's name, the package that must be current, and what an older one does.
NEEDS = [
    ("test_conversion_keeps_the_values[whole nearest]", "onnxruntime", "Resize with axes crashes"),
    ("test_conversion_keeps_the_values[sizes on some axes]", "onnxruntime", "Resize with axes crashes"),
    ("test_only_the_disputed_dim_is_unknown[18-1,1,2,2-", "onnxruntime", "Resize with axes fails"),
    ("test_only_the_disputed_dim_is_unknown[18-1,2,40-", "onnx", SAME_RESIZE),
    ("test_only_the_disputed_dim_is_unknown[9-1,1,30,10-", "onnx", SAME_RESIZE),
    ("test_a_function_is_followed_with_each_calls_operands", "onnx", SAME_RESIZE),
    ("test_the_size_that_onnx_declared_is_not_passed_on", "onnx", SAME_RESIZE),
    ("test_dims_writes_no_disputed_size", "onnx", SAME_RESIZE),
    ("test_a_constant_of_a_disputed_size_is_not_folded", "onnx", SAME_RESIZE),
    ("test_conversion_keeps_the_values[no axes, no reduction]", "onnxruntime", "ReduceL2 fails"),
    ("test_conversion_keeps_the_values[layer norm far from zero]", "onnxruntime", "LayerNormalization does not broadcast its scale"),
    ("test_random_nodes_have_the_sizes_that_onnxruntime_computes[OneHot]", "onnxruntime", "it crashes"),
    ("test_random_nodes_have_the_sizes_that_onnxruntime_computes[DeformConv]", "onnxruntime", "it has no kernel"),
    ("test_random_nodes_have_the_sizes_that_onnxruntime_computes[Attention]", "onnxruntime", "it has no kernel"),
    ("test_random_nodes_have_the_sizes_that_onnxruntime_computes[RotaryEmbedding]", "onnxruntime", "it has no kernel"),
    ("test_random_nodes_have_the_sizes_that_onnxruntime_computes[RMSNormalization]", "onnxruntime", "it has no kernel"),
    ("test_random_nodes_have_the_sizes_that_onnxruntime_computes[Reduce", "onnxruntime", "empty inputs get other sizes"),
    ("test_other_huge_constants_keep_their_values[-1e9-s = Where", "onnx", "its reference LogSoftmax underflows"),
    ("test_narrow_ends[int4", "onnxruntime", "it has no Cast for int4"),
    ("test_run_takes_the_narrow_types_that_it_gives[int4]", "onnxruntime", "it has no Cast for int4"),
    ("test_the_same_model[branch]", "onnxruntime", "GraphSurgeon folds nothing in a subgraph"),
    ("test_the_same_model[branch kept]", "onnxruntime", "GraphSurgeon folds nothing in a subgraph"),
    ("test_attention_that_takes_in_its_cache_agrees", "onnxruntime", "it has no Attention"),
    ("test_refused_by_both", "onnx", "its parser takes more"),
    ("test_what_onnx_prints", "onnx", "its parser reads `a: float = 1` as an integer"),
]  # fmt: skip

#: A failure that only says that a package is too old: its type, then its message.
TOO_OLD = {
    "onnxruntime": r"onnxruntime\.capi.*(support for domain \S+ is till opset \d+|max supported IR version: \d+)",
    "onnx": r"^(onnx\.parser\.ParseError)|^builtins\.\w+: (sto[dfl])$|(the installed onnx (?:has no|knows) opsets? [\w ]+)",
}


def is_older(package):
    return Version(version(package)) < Version(CURRENT[package])


def reason(package, cause):
    return f"needs {package} {CURRENT[package]}, not {version(package)}: {cause}"


def pytest_collection_modifyitems(items):
    for start, package, cause in NEEDS:
        for item in items if is_older(package) else ():
            if item.name.startswith(start):
                item.add_marker(pytest.mark.skip(reason=reason(package, cause)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        said = f"{type(error).__module__}.{type(error).__name__}: {error}"
        for package, pattern in TOO_OLD.items():
            if is_older(package) and (match := re.search(pattern, said, re.DOTALL)):
                pytest.skip(reason(package, match[match.lastindex]))
        raise
