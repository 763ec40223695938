"""Writing a policy of your own, and comparing policies."""

from bdl_pymc.acquisition.policies.batches import Planned
from bdl_pymc.acquisition.policies.paper_greedy import PaperGreedy
from bdl_pymc.acquisition.policies.protocol import ByProtocol
from bdl_pymc.acquisition.policies.state import Policy, StudyState
from bdl_pymc.study.loop import StudyResult
from bdl_pymc.study.simulation.compare import compare_policies

__all__ = [
    "ByProtocol",
    "PaperGreedy",
    "Planned",
    "Policy",
    "StudyResult",
    "StudyState",
    "compare_policies",
]
