from .result import REPORT as REPORT
from .result import Result as Result
from .result import table as table
