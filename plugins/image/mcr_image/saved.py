"""`Inpainter` as a model file asks for it: with every class that the file may hold registered."""

import mcr_image.stacking.fitting  # noqa: F401
from mcr_image.inpainter import Inpainter as Inpainter
