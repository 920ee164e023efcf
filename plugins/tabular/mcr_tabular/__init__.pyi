from .analysis import long_form as long_form, tipping_point as tipping_point
from .evaluation.experiment import evaluate as evaluate
from .imputer import TableImputer as TableImputer
from .report import write_report as write_report
from .simulation import GapSimulator as GapSimulator
