"""From protobuf to the drop-in's graphs."""

from textir.graphsurgeon.importers.base_importer import BaseImporter as BaseImporter
