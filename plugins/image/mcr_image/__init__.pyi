from .inpainter import Inpainter as Inpainter
from .sheet import contact_sheet as contact_sheet
