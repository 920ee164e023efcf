from . import published as published
from .comparison import compare as compare
from .data.assumptions import Refusal as Refusal
from .diagnostics.guide import Guide as Guide
from .diagnostics.stability import measure_stability as measure_stability
from .noise.certification import certify_noise as certify_noise
from .risk.certification import certify as certify
