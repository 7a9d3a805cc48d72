# The public path of lanewise.runtime.scheduling.policies.
from lanewise.runtime.scheduling.policies import *  # noqa: F403
from lanewise.runtime.scheduling.policies import __all__ as __all__
from lanewise.runtime.scheduling.policies import __doc__ as __doc__
