from .budget import plot_budget as plot_budget
from .report import write_report as write_report
from .samplers import plot_calibration as plot_calibration
from .samplers import plot_crosscheck as plot_crosscheck
from .study import plot_cpts as plot_cpts
from .study import plot_gains as plot_gains
from .study import plot_missing as plot_missing
from .study import plot_net as plot_net
