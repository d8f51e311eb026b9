"""The logger, which programs set up and also write to."""

from textir.graphsurgeon.logger.logger import G_LOGGER as G_LOGGER
from textir.graphsurgeon.logger.logger import LogMode as LogMode
