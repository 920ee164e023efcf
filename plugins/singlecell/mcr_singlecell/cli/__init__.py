"""`mcr singlecell`: its flags, which load quickly, and its work."""
