"""SURF keypoints (Bay, Ess, Tuytelaars and Van Gool 2008), and matching, stabilising and searching by them.

SURF may still be under patent in some places (US 8,165,401).
"""

from gpuvision.apps.surf.keypoints import features
from gpuvision.apps.surf.matching import Keypoints, Matches, TooFewMatches, detect, homography, match
from gpuvision.apps.surf.uses import search, stabilise

__all__ = [
    "Keypoints",
    "Matches",
    "TooFewMatches",
    "detect",
    "features",
    "homography",
    "match",
    "search",
    "stabilise",
]
