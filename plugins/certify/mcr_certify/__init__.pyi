from . import published as published
from .assumptions import Refusal as Refusal
from .comparison import compare as compare
from .guide import Guide as Guide
from .noise import certify_noise as certify_noise
from .risk import certify as certify
from .stability import measure_stability as measure_stability
