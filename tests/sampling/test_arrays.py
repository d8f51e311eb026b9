import pytest

import textir
from tests.support import HEADER, model


@pytest.mark.parametrize("mask", ["-1e4", "-1e9", "-3.4e38", "1e9"])
def test_no_mask_excuses_rows_that_a_freed_model_mixes(mask):
    header = HEADER.replace("18", '18, "lib" : 1')
    graph = model(f"""{header} g (float[1,4] x) => (float[1,4] y) {{ y = lib.F (x) }}
        <domain: "lib", opset_import: ["" : 18]> F (p) => (q) {{
            mask = Constant <value_floats = [0.0, 0.0, 0.0, {mask}]> ()
            waves = Sin (p)  some = Trilu (waves)  tenth = Constant <value_float = 0.1> ()
            small = Mul (some, tenth)  q = Add (small, mask) }}""")
    with pytest.raises(textir.Error, match="is the first value that is wrong"):
        textir.dims(graph, x=["N", 4], follow=True)
