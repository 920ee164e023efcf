"""The table as every bound sees it: its split, feature space, imputer and assumptions."""
