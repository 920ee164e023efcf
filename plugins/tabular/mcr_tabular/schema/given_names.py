"""Common given names in several languages, and titles, by which a column of people is known.

The list need not be whole: a quarter of the values is enough. Names that are also plain words
or months, such as Rose and April, are left out.
"""

_NAMES = """
aaron abdul adam ahmed aisha akira alan albert alejandro alessandro alex alexander ali alice
amanda amir amit amy ana anders andrea andreas andrew angela anil ann anna anne anthony antonio
barbara ben benjamin betty bob brian camille carl carla carlos carmen carol catherine charles chen
chloe chris christian christine christopher claire claudia dan daniel dave david deborah diana
diego dmitri donald dorothy edward elena elizabeth emily emma eric erik eva fatima felix fernando
francesca francisco frank gary george giovanni giulia giuseppe greta hannah hans hassan helen
henry hiroshi hugo ian ibrahim ines ingrid irina isabel ivan jack jacob james jane jason javier
jean jennifer jessica jing joao john jonas jorge jose joseph joshua josé juan julia julie karen
karl katarzyna kate kenji kenneth kevin klaus kwame lars laura lea lena leon liam linda lisa luca
lucas lucia luis lukas manuel marco marek margaret maria marie mark marta martin mary matthew
mehmet mei mia michael michelle miguel mike mohamed mohammed monika muhammad nancy natalia nicolas
nina noah olga oliver olivia omar oscar pablo patricia patrick paul pedro peter petra pierre piotr
priya rachel rahul raj rebecca richard robert ruth ryan sabine samuel sandra sara sarah sean
sergei simon sofia sophie stefan stephen steven susan sven thomas tim tom ursula wei william
wolfgang yuki yusuf zoe
"""
_TITLES = "dr mr mrs prof herr frau mme"
GIVEN_NAMES = frozenset(f"{_NAMES} {_TITLES}".split())
