"""The exception and the small helpers that programs import."""

from textir.graphsurgeon.util import exception as exception
from textir.graphsurgeon.util import misc as misc
