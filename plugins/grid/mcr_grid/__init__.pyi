from .imputer import GridImputer as GridImputer
