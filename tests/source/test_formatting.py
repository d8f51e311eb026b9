"""`fmt` on source texts."""

import random
import re
from pathlib import Path

import pytest

import textir
from tests.edge_models import edge_models
from tests.random_graphs import random_text
from tests.source.support import transformer
from tests.support import cli, model, wire
from textir.grammar.document import Document
from textir.source import formatting
from textir.source.formatting import formatted_source
from textir.source.reading import code_of
from textir.source.text import Source

TIDY = """# A title.
<ir_version: 10, opset_import: ["" : 18]>
g (float[n,past + 4] x, bool c, float[2] cache.{0..1}) => (float[?,?] y)  # the ends
{
  # Two of them.
  for i in 0..1 {  # a stack
    [blocks.{i}] x = Block <alpha = 0.5> (x, cache.{i})
  }

  x = Reshape (x[:, 1:], [min(n, 4), x.shape[1] // 2 - 1, -1])  // as in C
  x = Concat <axis = -1> (-x[..., ::2],  # within
      # above
      x ** -2.0 * float[2] {1, 2})
  y = If (c) <
    then_branch = a () => (float[?,?] z) {
      z = Resize (x, "", [1.0, 2.0])  #= a remark
    },
    else_branch = b () => (float[?,?] z) {
      z = Transpose <perm = [1, 0]> (x) @ x
    }
  >
  # The end.
}

# What a block is.
Block <alpha> (x, cache) => (y)
{
  y = LeakyRelu <alpha: float = @alpha> (x) * self.gain + cache
}

weights {
  float[2] blocks.0.gain = {0.5, 1.5}  # small
  float[400] blocks.1.gain = "77e1b0c2a95d4e6f8a13c7d2905be441"
}
"""
UNTIDY = """

# A title.   
< ir_version : 10,opset_import:["":18] >
g(float[ n, past + 4 ] x,bool c,
   float [2] cache.{0..1})=>(float[?, ?] y) # the ends
  {

# Two of them.
for i  in 0..1{ # a stack
[ blocks.{i} ]x=Block<alpha=0.5>(x,cache.{i})}



x=Reshape(x[ : ,1 : ],[min (n,4),x.shape[1]//2-1,- 1])// as in C
\tx = Concat<axis=-1>(- x[...,: :2], # within
# above
x**-2.0*float[2]{1,2})
y=If(c)<then_branch=a()=>(float[?,?] z){z=Resize(x,"",[1.0,2.0]) #= a remark
},else_branch=b()=>(float[?,?] z){z=Transpose<perm=[ 1,0 ]>(x)@x}>
# The end.

}
# What a block is.
Block<alpha>(x,cache)=>(y){y=LeakyRelu<alpha:float=@alpha>(x)*self.gain
+cache} weights{float[2] blocks.0.gain={ 0.5,1.5 } # small
float[400] blocks.1.gain="77e1b0c2a95d4e6f8a13c7d2905be441"}"""  # noqa: W291


def formatted(text):
    return formatted_source(Document(text, "m.onnxsrc"))


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_all_but_the_spacing_stays_and_no_weight_is_needed(newline, encoding):
    path = Path("m.onnxsrc")
    path.write_bytes(content := UNTIDY.replace("\n", newline).encode(encoding))
    assert "would format" in cli("fmt", "--check", path, status=1).out
    assert path.read_bytes() == content
    cli("fmt", path)
    assert path.read_bytes() == TIDY.replace("\n", newline).encode()
    cli("fmt", "--check", path)


def test_what_textir_prints_is_canonical():
    graphs = [*map(textir.import_onnx, edge_models().values()), transformer()]
    graphs += [model(random_text(seed)) for seed in range(20)]
    texts = [form.print().text for form in map(Source, graphs) if form.is_sugared]
    assert len(texts) > 50
    assert list(map(formatted, texts)) == texts


@pytest.mark.parametrize("seed", range(8))
def test_a_comment_may_stand_at_any_space(seed):
    chance = random.Random(seed)

    def noted(space):
        choices = [" "] * 6 + ["\n", f" # c{space.start()}\n", f"\n\n# c{space.start()}\n"]
        return chance.choice(choices) if space[0] == " " else space[0]

    text = re.sub(
        r"#.*|// .*|\w\[.*?\](?: \{1, 2)?|for i in|weights \{|\{[\d., ]+\}|\[1, 0\]| ", noted, TIDY
    )
    once = formatted(text)
    assert re.findall(r"# c\d+", once) == re.findall(r"# c\d+", text)
    assert code_of(once) == code_of(TIDY)
    assert formatted(once) == once


def test_the_map_still_fits():
    textir.save(graph := transformer(), "m.onnxsrc")
    text = Path("m.onnxsrc").read_text()
    Path("m.onnxsrc").write_text(text.replace(" = ", "   =\n "))
    cli("fmt", "m.onnxsrc")
    assert Path("m.onnxsrc").read_text() == text
    assert wire(textir.load("m.onnxsrc")) == wire(graph)


def test_a_layout_that_would_change_the_code_is_not_written(monkeypatch):
    monkeypatch.setattr(
        formatting, "wrapped", lambda text, lead: [lead + text.replace("+ 4", "+4")]
    )
    Path("m.onnxsrc").write_text(text := TIDY.replace("bool c,", "bool c,  # why\n"))
    assert "same code" in cli("fmt", "m.onnxsrc", status=2).err
    assert Path("m.onnxsrc").read_text() == text


def test_a_syntax_error_names_its_place():
    Path("m.onnxsrc").write_text(TIDY.replace("* self", "* * self"))
    assert "m.onnxsrc:28:" in cli("fmt", "m.onnxsrc", status=2).err
