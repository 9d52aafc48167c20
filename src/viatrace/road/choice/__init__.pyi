from .comparison import compare_models as compare_models
from .explanation import explain as explain
from .folder import load_model as load_model
from .inputs.observed import TooFewRoutesError as TooFewRoutesError
from .learning import hold_out as hold_out
from .learning import learn as learn
from .scoring import score as score
