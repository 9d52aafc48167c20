"""Figures and pages as plain data, and the HTML in which BokehJS draws them."""

from viatrace.report.draw.figure import DataTable, Figure, View
from viatrace.report.draw.marks import Axis, Mark, Panel, Polylines

__all__ = ["Axis", "DataTable", "Figure", "Mark", "Panel", "Polylines", "View"]
