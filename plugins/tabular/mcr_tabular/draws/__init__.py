"""Multiple imputation by chained equations (van Buuren and Groothuis-Oudshoorn, 2011).

Every chain starts from one of the blend's joint draws. Read `sampler.py`, which chooses a method
for each column, and then `chain.py`, which runs one chain. Tables are in compact form throughout:
one column of numbers for each of the table's, with a category as the numbers of its levels.
"""
