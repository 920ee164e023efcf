"""Why a column is passed through, in the words that summaries print and saved models hold."""

EMPTY = "empty"
IDENTIFIER = "identifier"
DATE = "dates or times"
FREE_TEXT = "identifier or free text"
PERSONAL = "names or addresses"
MIXED = "numbers mixed with text"
LEFT = "left alone"
