from . import pl as pl, tl as tl
from .data.reading import read as read
from .data.simulation import simulate as simulate, simulate_tissue as simulate_tissue
from .imputer import CellImputer as CellImputer
from .multivi.model import MCRMultiVI as MCRMultiVI
