from opebounds.geometry.envelope import Envelope
from opebounds.geometry.metric import Metric
