"""Patterns of nodes to look for."""

from textir.graphsurgeon.graph_pattern.graph_pattern import GraphPattern as GraphPattern
from textir.graphsurgeon.graph_pattern.graph_pattern import PatternMapping as PatternMapping
