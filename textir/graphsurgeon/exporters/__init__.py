"""From the drop-in's graphs to protobuf."""

from textir.graphsurgeon.exporters.base_exporter import BaseExporter as BaseExporter
